#pragma once

#include <map>

#include "ptx/kernel.h"
#include "ptx/tokens.h"

namespace simulator {

/// What follows a state space in a declaration, such as `.align 4 .b8 table[16]`.
struct Declaration {
  std::string_view name;
  u32 element_bytes = 0;
  u32 alignment = 1;
  /// Zero for an array without a size.
  u64 bytes = 0;
};

Declaration read_declaration(Cursor& cursor);

/// PTX text, with its variables in device memory. Kernels are decoded when first asked for.
struct Module {
  explicit Module(const char* ptx);
  Module(const Module&) = delete;
  ~Module();

  /// Null if there is no such kernel.
  Kernel* kernel(std::string_view name);
  /// Reads a .global or .const variable and its initialiser.
  void read_global(Cursor& cursor);

  struct Function {
    /// Just after `.entry` or `.func`.
    Cursor start;
    bool is_entry;
  };

  std::string source;
  std::vector<std::string_view> tokens;
  int arch = 0;
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, u64> globals;
  std::map<std::string_view, Declaration> shared;
  std::map<std::string_view, Kernel> kernels;
};

Kernel decode_kernel(Module& module, Cursor start);

}  // namespace simulator
