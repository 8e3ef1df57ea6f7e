#include "ptx/symbols.h"

#include <cstdlib>

#include "machine/device.h"
#include "machine/special_registers.h"
#include "ptx/opcode.h"

namespace simulator {
namespace {

bool find_in_family(const Scope& scope, std::string_view name, Operand& result) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto family = scope.families.find(name.substr(0, digits));
  if (digits == name.size() || family == scope.families.end()) return false;
  const u64 index = std::strtoull(name.data() + digits, nullptr, 10);
  if (index >= family->second.offset) return false;
  result = {.reg = family->second.reg + int(index), .bits = family->second.bits};
  return true;
}

u32 append(u32& used, const Declaration& variable) {
  const u32 start = round_up(used, variable.alignment);
  used = start + variable.bytes;
  return start;
}

}  // namespace

void Symbols::declare_registers(Scope& scope, Cursor& cursor) {
  const Type type = type_named(cursor.peek().substr(1));
  if (!type.bits) cursor.complain("unsupported register type");
  cursor.next();
  do {
    const std::string_view name = cursor.next();
    Operand first{.reg = kernel_.registers, .bits = type.bits * type.count};
    if (cursor.take("<")) {
      first.offset = cursor.number();
      cursor.expect(">");
      scope.families[name] = first;
      kernel_.registers += first.offset;
    } else {
      scope.names[name] = first;
      ++kernel_.registers;
    }
  } while (cursor.take(","));
  cursor.expect(";");
}

int Symbols::add_constant(u64 value) {
  kernel_.constants.emplace_back().fill(value);
  return -int(kernel_.constants.size());
}

Operand Symbols::constant(u64 value) {
  int& reg = constants_[value];
  if (reg == kSink) reg = add_constant(value);
  return {.reg = reg};
}

Operand Symbols::place(Space space, const Declaration& variable) {
  Operand result;
  if (space == Space::local) {
    result = constant(append(kernel_.local_bytes, variable));
  } else if (space == Space::param) {
    kernel_.parameters.push_back({append(kernel_.parameter_bytes, variable), u32(variable.bytes)});
    result = constant(kernel_.parameters.back().offset);
  } else if (variable.bytes) {
    result = constant(device().reserved_shared + append(kernel_.static_shared, variable));
  } else {
    if (dynamic_shared_ == kSink) dynamic_shared_ = add_constant(0);
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    result.reg = dynamic_shared_;
  }
  result.space = space;
  return result;
}

bool Symbols::find_outside(std::string_view name, Operand& result) {
  if (const auto known = outside_.find(name); known != outside_.end()) {
    result = known->second;
  } else if (const auto global = module_.globals.find(name); global != module_.globals.end()) {
    result = constant(global->second);
  } else if (const auto shared = module_.shared.find(name); shared != module_.shared.end()) {
    result = place(Space::shared, shared->second);
  } else if (const auto value = special_register(name)) {
    result = {.reg = kernel_.registers++};
    kernel_.specials.push_back({result.reg, value});
  } else if (name == "_") {
    result = {};
  } else {
    return false;
  }
  outside_[name] = result;
  return true;
}

bool Symbols::find(const Scope& scope, std::string_view name, Operand& result) {
  for (const Scope* at = &scope; at; at = at->outer) {
    if (const auto found = at->names.find(name); found != at->names.end()) {
      result = found->second;
      return true;
    }
    if (find_in_family(*at, name, result)) return true;
  }
  return find_outside(name, result);
}

void Symbols::finish() {
  kernel_.static_shared = round_up(kernel_.static_shared, dynamic_alignment_);
  if (kernel_.static_shared > kDefaultSharedLimit) {
    fault("%u bytes of static shared memory are more than 48 KB", kernel_.static_shared);
  }
  kernel_.dynamic_shared_limit = kDefaultSharedLimit - kernel_.static_shared;
  kernel_.local_bytes = round_up(kernel_.local_bytes, 16);
  if (dynamic_shared_ != kSink) {
    kernel_.constants[~dynamic_shared_].fill(device().reserved_shared + kernel_.static_shared);
  }
}

}  // namespace simulator
