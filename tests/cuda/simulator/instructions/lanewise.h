#pragma once

#include <type_traits>

#include "machine/warp.h"
#include "ptx/opcode.h"

namespace simulator {

/// The action that sets operand 0 to `f` of the next one to four operands. `f` sees every lane,
/// so that the loop vectorises, and must accept any bits.
template <class F>
Action lanewise(const Opcode& opcode, F f) {
  constexpr size_t count = std::is_invocable_v<F, u64>             ? 1
                           : std::is_invocable_v<F, u64, u64>      ? 2
                           : std::is_invocable_v<F, u64, u64, u64> ? 3
                                                                   : 4;
  if (opcode.operands.size() != count + 1) fault("it should have %zu operands", count + 1);
  return [f](Warp& warp, const Instruction& instruction, Mask mask) {
    const Operand* operands = instruction.operands.data();
    [&]<size_t... i>(std::index_sequence<i...>) {
      const Row* sources[] = {&warp.row(operands[i + 1])...};
      Row result;
      for (int lane = 0; lane < kLanes; ++lane) result[lane] = f((*sources[i])[lane]...);
      warp.write(operands[0].reg, result, mask);
    }(std::make_index_sequence<count>{});
  };
}

inline Action no_action() {
  return [](Warp&, const Instruction&, Mask) {};
}

}  // namespace simulator
