#pragma once

// What a scan carries from element to element, and what it writes for each. Calling a scanner
// combines two states, the earlier one first.

#include "cuda/kernels/reduce/operators.cuh"
#include "cuda/kernels/scan/args.h"

namespace brazen::cuda {

template <class Op, class Carried = Wide<ElementOf<Op>>, class T = ElementOf<Op>>
struct Running : Op {
  using State = Carried;

  static State of(T element) { return widen(element); }
  static State identity() { return of(Op::neutral()); }

  /// Moves `state` past an element, and gives that element's result.
  __forceinline__ static T step(const ScanArgs& args, State& state, T element) {
    const State before = state;
    state = Op{}(state, of(element));
    return narrow<T>(args.inclusive ? state : before);
  }
};

/// A stretch's own product may overflow where the running one is zero. That must stay zero, unless
/// a factor really is not finite.
template <class T, class Value>
struct RunningProduct : Product<T> {
  struct State {
    Value value;
    int has_finite_factors;
  };

  static State of(T element) {
    const Wide<T> value = widen(element);
    return {value, !scalar::is_nan(value) && !scalar::is_infinite(value)};
  }
  static State identity() { return {1, true}; }

  __forceinline__ State operator()(State a, State b) const {
    const Value product = scalar::times(a.value, b.value);
    const bool stays_zero = a.value == Value(0) && b.has_finite_factors && scalar::is_nan(product);
    return {stays_zero ? a.value : product, a.has_finite_factors & b.has_finite_factors};
  }

  __forceinline__ static T step(const ScanArgs& args, State& state, T element) {
    const Value before = state.value;
    state.value = scalar::times<Value>(before, widen(element));
    return narrow<T>(args.inclusive ? state.value : before);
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
