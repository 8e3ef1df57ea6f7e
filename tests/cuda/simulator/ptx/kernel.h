#pragma once

#include <functional>
#include <vector>

#include "base.h"

namespace simulator {

struct Warp;
struct Instruction;

enum class Space { generic, global, shared, local, param };

/// Does an instruction's work in the lanes of the mask.
using Action = std::function<void(Warp&, const Instruction&, Mask)>;

/// Register 0 takes the results that nothing wants. A negative number names a constant.
constexpr int kSink = 0;

struct Operand {
  /// The register, or an address's base.
  int reg = kSink;
  /// The registers of `{a, b}` or `a|b`, a tensor's coordinates, or else `reg` alone.
  std::vector<int> items;
  /// An address's displacement, a literal's value, or the index of a label's instruction.
  u64 offset = 0;
  /// The width that the register was declared with.
  int bits = 64;
  bool negated = false;
  /// Set where an address names a variable.
  Space space = Space::generic;
};

struct Instruction {
  Action action;
  std::vector<Operand> operands;
  /// The predicate, or kSink.
  int guard = kSink;
  bool guard_negated = false;
  /// The opcode, as a view of the module's source.
  std::string_view opcode;
};

struct Parameter {
  u32 offset;
  u32 size;
};

/// A register such as %tid.x, which is filled when a warp starts.
struct SpecialRegister {
  int reg;
  u64 (*value)(const Warp&, int lane);
};

/// A decoded kernel, with every function that it calls inlined.
struct Kernel {
  std::string name;
  std::string_view source;
  std::vector<Instruction> code;
  std::vector<Row> constants;
  std::vector<SpecialRegister> specials;
  std::vector<Parameter> parameters;
  int registers = 1;
  u32 parameter_bytes = 0;
  u32 local_bytes = 0;
  /// With the padding that aligns the dynamic part.
  u32 static_shared = 0;
  u32 dynamic_shared_limit = 0;
  u32 max_threads = 0;
};

}  // namespace simulator
