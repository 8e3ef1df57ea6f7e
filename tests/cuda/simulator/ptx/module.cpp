#include "ptx/module.h"

#include <cstdlib>
#include <cstring>

#include "machine/memory.h"
#include "ptx/opcode.h"

namespace simulator {
namespace {

// A number, a variable's address, or one byte of an address as in `0xFF00(generic(name))`.
u64 read_initial_value(const Module& module, Cursor& cursor, int bits) {
  const bool generic = cursor.take("generic");
  u64 value = 0;
  if (cursor.at_number()) {
    value = cursor.number(bits);
  } else if (!generic) {
    const auto found = module.globals.find(cursor.peek());
    if (found == module.globals.end()) cursor.complain("unknown variable");
    cursor.next();
    value = found->second;
  }
  if (cursor.take("(")) {
    const u64 inner = read_initial_value(module, cursor, bits);
    value = generic ? inner : (inner & value) >> std::countr_zero(value);
    cursor.expect(")");
  }
  return cursor.take("+") ? value + cursor.number() : value;
}

void index_function(Module& module, Cursor& cursor, bool is_entry) {
  const Cursor start = cursor;
  if (cursor.peek() == "(") cursor.skip_brackets("(", ")");
  const std::string_view name = cursor.next();
  while (cursor.peek() != "{") {
    if (cursor.take(".pragma")) {
      cursor.skip_past(";");
    } else if (cursor.next() == ";") {
      return;
    }
  }
  cursor.skip_brackets("{", "}");
  module.functions[name] = {start, is_entry};
}

}  // namespace

Declaration read_declaration(Cursor& cursor) {
  Declaration result;
  u64 count = 1;
  bool pointer = false;
  while (cursor.peek().starts_with('.')) {
    const std::string_view word = cursor.next().substr(1);
    pointer |= word == "ptr";
    if (word == "align") {
      // After .ptr, the alignment is that of what is pointed to.
      const u64 alignment = cursor.number();
      if (!pointer) result.alignment = alignment;
    }
    if (word == "v2" || word == "v4") count = word[1] - '0';
    if (const Type type = type_named(word); type.bits) result.element_bytes = type.bytes();
  }
  result.alignment = std::max<u32>(result.alignment, result.element_bytes * count);
  result.name = cursor.next();
  while (cursor.take("[")) {
    count *= cursor.at_number() ? cursor.number() : 0;
    cursor.expect("]");
  }
  result.bytes = count * result.element_bytes;
  return result;
}

void Module::read_global(Cursor& cursor) {
  const Declaration variable = read_declaration(cursor);
  const Region region = allocate(variable.bytes);
  if (!region.host) fault("no memory for a variable of %lu bytes", variable.bytes);
  std::memset(region.host, 0, region.size);
  globals[variable.name] = region.start;
  for (u64 address = region.start; !cursor.take(";");) {
    if (cursor.take("=") || cursor.take("{") || cursor.take("}") || cursor.take(",")) continue;
    const u64 value = read_initial_value(*this, cursor, variable.element_bytes * 8);
    std::memcpy(global_bytes(address, variable.element_bytes), &value, variable.element_bytes);
    address += variable.element_bytes;
  }
}

Module::Module(const char* ptx) : source(ptx), tokens(tokenize(source)) {
  for (Cursor cursor{tokens.data()}; !cursor.peek().empty();) {
    const std::string_view word = cursor.next();
    if (word == ".target") {
      const std::string_view target = cursor.next();
      if (target.starts_with("sm_")) arch = std::strtol(target.data() + 3, nullptr, 10);
    } else if (word == ".entry" || word == ".func") {
      index_function(*this, cursor, word == ".entry");
    } else if (word == ".global" || word == ".const") {
      read_global(cursor);
    } else if (word == ".shared") {
      const Declaration variable = read_declaration(cursor);
      shared[variable.name] = variable;
    }
  }
}

Module::~Module() {
  for (const auto& [name, address] : globals) release(address);
}

Kernel* Module::kernel(std::string_view name) {
  const auto found = functions.find(name);
  if (found == functions.end() || !found->second.is_entry) return nullptr;
  if (!kernels.contains(name)) kernels[found->first] = decode_kernel(*this, found->second.start);
  return &kernels[found->first];
}

}  // namespace simulator
