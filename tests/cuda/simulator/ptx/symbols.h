#pragma once

#include "ptx/module.h"

namespace simulator {

/// The names declared between one pair of braces.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Operand> names;
  /// `%r<8>` declares a family. Holds its first register, with the count as `offset`.
  std::map<std::string_view, Operand> families;
  std::map<std::string_view, u64> labels;
};

/// Gives a kernel's names their registers, constants and addresses.
class Symbols {
 public:
  Symbols(const Module& module, Kernel& kernel) : module_(module), kernel_(kernel) {}

  /// Reads what follows `.reg`.
  void declare_registers(Scope& scope, Cursor& cursor);
  /// Finds room for a variable, and gives the constant that holds its address.
  Operand place(Space space, const Declaration& variable);
  Operand constant(u64 value);
  /// False if the name is not a register or variable, so that it can only be a label.
  bool find(const Scope& scope, std::string_view name, Operand& result);
  /// Places dynamic shared memory, once all the static part is known.
  void finish();

 private:
  int add_constant(u64 value);
  bool find_outside(std::string_view name, Operand& result);

  const Module& module_;
  Kernel& kernel_;
  std::map<u64, int> constants_;
  std::map<std::string_view, Operand> outside_;
  int dynamic_shared_ = kSink;
  u32 dynamic_alignment_ = 1;
};

}  // namespace simulator
