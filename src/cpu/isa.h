#pragma once

// Chooses among the copies of cpu/simd/, which is compiled once for each instruction set.

#include <cstdint>
#include <string_view>
#include <vector>

namespace brazen::cpu {

enum class Isa : uint8_t {
  portable,  ///< The compiler's baseline, with 128-bit vectors.
  avx2,      ///< AVX2, FMA and F16C.
  avx512,    ///< AVX-512 F, BW, DQ, VL and VNNI.
  neon,      ///< Arm's NEON with dot products.
};

/// The levels that are both built and supported by the processor. The best is last.
std::vector<Isa> available_isas();
/// The best of those, or the one that BRAZEN_ISA names.
Isa active_isa();
std::string_view name_of(Isa isa);

/// Whether a core reads memory faster as one stream than as many. AMD's do, and Intel's do not.
bool prefers_one_stream();

/// Whether the processor has units that add the widest vectors besides those that multiply them.
bool has_spare_adders();

}  // namespace brazen::cpu

// NOLINTBEGIN(bugprone-macro-parentheses)
/// Declares something in each level's namespace. Its address is null in a level that is not built.
#define BRAZEN_IN_EACH_ISA(...) \
  namespace portable {          \
  __VA_ARGS__;                  \
  }                             \
  namespace avx2 {              \
  [[gnu::weak]] __VA_ARGS__;    \
  }                             \
  namespace avx512 {            \
  [[gnu::weak]] __VA_ARGS__;    \
  }                             \
  namespace neon {              \
  [[gnu::weak]] __VA_ARGS__;    \
  }

/// The address of `name` in the namespace of a level.
#define BRAZEN_OF_ISA(isa, name)          \
  ((isa) == Isa::avx2     ? &avx2::name   \
   : (isa) == Isa::avx512 ? &avx512::name \
   : (isa) == Isa::neon   ? &neon::name   \
                          : &portable::name)

/// In namespace brazen::cpu, defines `const Table& name()`, which gives the active instruction
/// set's struct of function pointers. A file in simd/ defines `const Table& name()` in namespace
/// brazen::cpu::BRAZEN_ISA.
#define BRAZEN_SIMD_TABLE(Table, name)                               \
  BRAZEN_IN_EACH_ISA(const Table& name())                            \
  inline const Table& name() {                                       \
    static const Table& table = BRAZEN_OF_ISA(active_isa(), name)(); \
    return table;                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace brazen::cpu {

/// Whether a level was compiled, for the tests, without the instructions that it is written in.
BRAZEN_IN_EACH_ISA(extern const bool kEmulated)

}  // namespace brazen::cpu
