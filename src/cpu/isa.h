#pragma once

// Chooses among the copies of cpu/simd/, which is compiled once for each instruction set, or level.
// A level is the one that it extends, plus some features. Its kernels override those of the levels
// below it, and it inherits those that it lacks.

#include <cstdint>
#include <string_view>
#include <vector>

/// The levels, each after the one that it extends. isa.cpp has their features.
#define BRAZEN_ISAS(X, ...) \
  X(portable, __VA_ARGS__)  \
  X(avx2, __VA_ARGS__)      \
  X(avxvnni, __VA_ARGS__) X(avx512, __VA_ARGS__) X(neon, __VA_ARGS__) X(i8mm, __VA_ARGS__)

namespace brazen::cpu {

#define BRAZEN_ISA_NAME(isa, ...) isa,
enum class Isa : uint8_t { BRAZEN_ISAS(BRAZEN_ISA_NAME) };

/// The levels that are both built and supported by the processor. The best is last.
std::vector<Isa> available_isas();
/// The best of those, or the one that BRAZEN_ISA names.
Isa active_isa();
std::string_view name_of(Isa isa);
/// The level that this one extends. That of `portable` is itself.
Isa base_of(Isa isa);

/// Whether a core reads memory faster as one stream than as many. AMD's do, and Intel's do not.
bool prefers_one_stream();

/// Whether the processor has units that add the widest vectors besides those that multiply them.
bool has_spare_adders();

/// The definition nearest below `isa`, or null. `tables` has one, or null, for each level.
template <class Table>
const Table* inherited(Isa isa, std::initializer_list<const Table*> tables) {
  const Table* own = tables.begin()[static_cast<int>(isa)];
  return own != nullptr || isa == Isa::portable ? own : inherited(base_of(isa), tables);
}

}  // namespace brazen::cpu

// NOLINTBEGIN(bugprone-macro-parentheses)
// A weak symbol's address is null in a level that does not define it, or that is not built.
#define BRAZEN_ISA_DECLARATION(isa, ...) \
  namespace isa {                        \
  [[gnu::weak]] __VA_ARGS__;             \
  }
#define BRAZEN_ISA_ADDRESS(isa, name) &isa::name,

/// Declares a struct of function pointers, in namespace brazen::cpu. A file in simd/ defines it as
/// `constinit const Table name` in namespace brazen::cpu::BRAZEN_ISA. `name(isa)` is then that
/// level's table, or null if neither it nor a level below it has one. `name()` is the active
/// level's.
#define BRAZEN_SIMD_TABLE(Table, name)                                     \
  BRAZEN_ISAS(BRAZEN_ISA_DECLARATION, extern const Table name)             \
  inline const Table* name(Isa isa) {                                      \
    return inherited<Table>(isa, {BRAZEN_ISAS(BRAZEN_ISA_ADDRESS, name)}); \
  }                                                                        \
  inline const Table& name() {                                             \
    static const Table& table = *name(active_isa());                       \
    return table;                                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace brazen::cpu {

/// Whether a level was compiled, for the tests, without the instructions that it is written in.
BRAZEN_ISAS(BRAZEN_ISA_DECLARATION, extern const bool kEmulated)

}  // namespace brazen::cpu
