#pragma once

// Chooses among the copies of cpu/simd/, which is compiled once for each instruction set.

#include <cstdint>
#include <string_view>

namespace brazen::cpu {

enum class Isa : uint8_t {
  portable,  ///< The compiler's baseline, with 128-bit vectors.
  avx2,      ///< AVX2, FMA and F16C.
  avx512,    ///< AVX-512 F, BW, DQ, VL and VNNI.
};

/// The best level that the processor has, or the one that BRAZEN_ISA names.
Isa active_isa();
std::string_view name_of(Isa isa);

}  // namespace brazen::cpu

/// In namespace brazen::cpu, defines `const Table& name()`, which gives the active instruction
/// set's struct of function pointers. A file in simd/ defines `const Table& name()` in namespace
/// brazen::cpu::BRAZEN_ISA.
// NOLINTBEGIN(bugprone-macro-parentheses)
#ifdef __x86_64__
#define BRAZEN_SIMD_TABLE(Table, name)                                          \
  namespace portable {                                                          \
  const Table& name();                                                          \
  }                                                                             \
  namespace avx2 {                                                              \
  const Table& name();                                                          \
  }                                                                             \
  namespace avx512 {                                                            \
  const Table& name();                                                          \
  }                                                                             \
  inline const Table& name() {                                                  \
    static const Table& table = active_isa() == Isa::avx512 ? avx512::name()    \
                                : active_isa() == Isa::avx2 ? avx2::name()      \
                                                            : portable::name(); \
    return table;                                                               \
  }
#else
#define BRAZEN_SIMD_TABLE(Table, name) \
  namespace portable {                 \
  const Table& name();                 \
  }                                    \
  using portable::name;
#endif
// NOLINTEND(bugprone-macro-parentheses)
