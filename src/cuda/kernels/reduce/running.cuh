#pragma once

// What a scan carries from element to element, and what it writes for each.

#include "cuda/kernels/reduce/combine.cuh"
#include "cuda/kernels/reduce/scan_args.h"

namespace brazen::cuda {

template <class Op, class Carried = Wide<typename Op::Element>>
struct Running : Op {
  using T = typename Op::Element;
  using State = Carried;

  static State identity() { return widen(Op::neutral()); }

  __forceinline__ static State combine(State a, State b) {
    const State result = Op::combine(a, b);
    if constexpr (kIs<Op, Product<T>> && kIs<State, double> && !kIs<T, double>) {
      // A stretch's own product may overflow where the running one is zero, and must leave it so.
      if (isinf(result) && isfinite(a) && isfinite(b)) return copysign(0x1p1023, result);
    }
    return result;
  }

  /// Moves `state` past an element, and gives that element's result.
  __forceinline__ static T step(const ScanArgs& args, State& state, T element) {
    const State before = state;
    state = combine(state, widen(element));
    return narrow<T>(args.inclusive ? state : before);
  }
};

/// op::kMaskRanks, of a mask that has been converted to the output's type.
template <class T>
struct Ranks : Running<Sum<T>> {
  __forceinline__ static T step(const ScanArgs& args, T& state, T is_set) {
    if (is_set == 0) return bound<T, false>();
    if (state == args.limit) args.fault.raise();
    return state++;
  }
};

}  // namespace brazen::cuda
