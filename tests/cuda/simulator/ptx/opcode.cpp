#include "ptx/opcode.h"

#include <cstdio>
#include <cstdlib>
#include <map>

#include "machine/device.h"

namespace simulator {
namespace {

std::multimap<std::string_view, Decoder>& decoders() {
  static auto* all = new std::multimap<std::string_view, Decoder>;
  return *all;
}

}  // namespace

Type type_named(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kNamed[] = {
      {"pred", {Kind::bits, 1}},  {"f64", {Kind::f64, 64}}, {"f32", {Kind::f32, 32}},
      {"tf32", {Kind::tf32, 32}}, {"f16", {Kind::f16, 16}}, {"bf16", {Kind::bf16, 16}},
      {"e4m3", {Kind::e4m3, 8}},  {"e5m2", {Kind::e5m2, 8}}};
  const int count = name.ends_with("x2") ? 2 : 1;
  if (count == 2) name.remove_suffix(2);
  for (const auto& [known, type] : kNamed) {
    if (name == known) return {type.kind, type.bits, count};
  }
  if (name.size() < 2) return {};
  const size_t kind = std::string_view("bus").find(name[0]);
  const std::string_view width = name.substr(1);
  if (kind == name.npos || (width != "8" && width != "16" && width != "32" && width != "64")) {
    return {};
  }
  return {Kind(kind), std::stoi(std::string(width)), count};
}

Opcode::Opcode(const Instruction& instruction) : operands(instruction.operands) {
  std::string_view rest = instruction.opcode;
  name = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name.size()); !rest.empty();) {
    const std::string_view part = rest.substr(1, rest.find('.', 1) - 1);
    rest.remove_prefix(part.size() + 1);
    if (const Type type = type_named(part); type.bits) {
      types.push_back(type);
    } else {
      modifiers_.push_back(part);
    }
  }
}

bool Opcode::has(std::string_view modifier) { return choice({modifier}) == 0; }

int Opcode::choice(std::initializer_list<std::string_view> choices) {
  for (size_t i = 0; i < modifiers_.size(); ++i) {
    for (const auto& choice : choices) {
      if (modifiers_[i] != choice) continue;
      taken_ |= u64{1} << i;
      return &choice - choices.begin();
    }
  }
  return -1;
}

void Opcode::ignore(std::initializer_list<std::string_view> modifiers) {
  for (size_t i = 0; i < modifiers_.size(); ++i) {
    for (const std::string_view ignored : modifiers) {
      const bool prefix = ignored.ends_with("::") && modifiers_[i].starts_with(ignored);
      if (prefix || modifiers_[i] == ignored) taken_ |= u64{1} << i;
    }
  }
}

void Opcode::ignore_memory_hints() {
  ignore({"weak",    "volatile", "relaxed", "acquire", "release", "acq_rel", "cta",
          "cluster", "gpu",      "sys",     "nc",      "ca",      "cg",      "cs",
          "lu",      "cv",       "wb",      "wt",      "L1::",    "L2::"});
}

Space Opcode::space() {
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {{"global", Space::global},
                                                                   {"const", Space::global},
                                                                   {"shared", Space::shared},
                                                                   {"local", Space::local},
                                                                   {"param", Space::param}};
  for (size_t i = 0; i < modifiers_.size(); ++i) {
    for (const auto& [known, space] : kSpaces) {
      if (taken_ >> i & 1 || modifiers_[i].substr(0, modifiers_[i].find(':')) != known) continue;
      taken_ |= u64{1} << i;
      return space;
    }
  }
  return Space::generic;
}

std::array<int, 3> Opcode::shape() {
  for (const std::string_view modifier : modifiers_) {
    if (modifier.size() < 4 || modifier[0] != 'm' || modifier[1] > '9') continue;
    ignore({modifier});
    std::array<int, 3> sizes{};
    const char* at = modifier.data();
    for (int i = 0; i < 3 && at < modifier.end(); ++i) {
      char* end = nullptr;
      sizes[i] = std::strtol(at + 1, &end, 10);
      at = end;
    }
    return sizes;
  }
  fault("it has no shape");
}

Type Opcode::type(size_t index) const {
  if (index >= types.size()) fault("its type is unknown");
  return types[index];
}

void Opcode::require_arch(int arch) const {
  if (device().arch < arch) fault("it needs sm_%d, and the device is sm_%d", arch, device().arch);
}

void Opcode::require_all_taken() const {
  for (size_t i = 0; i < modifiers_.size(); ++i) {
    if (!(taken_ >> i & 1))
      fault("the modifier .%s is unknown", std::string(modifiers_[i]).c_str());
  }
}

Decodes::Decodes(std::initializer_list<std::string_view> names, Decoder decoder) {
  for (const std::string_view name : names) decoders().emplace(name, decoder);
}

Action decode(const Instruction& instruction) {
  try {
    const Opcode parsed(instruction);
    for (auto [at, end] = decoders().equal_range(parsed.name); at != end; ++at) {
      Opcode opcode = parsed;
      if (Action action = at->second(opcode)) {
        opcode.require_all_taken();
        return action;
      }
    }
    fault("it has no decoder");
  } catch (const Fault& error) {
    return [reason = std::string(error.what())](Warp&, const Instruction&, Mask) {
      fault("unsupported instruction: %s", reason.c_str());
    };
  }
}

}  // namespace simulator
