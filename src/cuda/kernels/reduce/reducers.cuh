#pragma once

// What a reduction keeps of the elements that it has seen. A reducer has a `State`, which starts as
// `identity`. It can `absorb` each `value(i)`, whose `position(i)` rises with i, and `store` a
// state as a result, which `finish` gives if it is a value. Calling it combines two states, in
// either order.

#include "cuda/kernels/reduce/online_softmax.cuh"
#include "cuda/kernels/reduce/operators.cuh"

namespace brazen::cuda {

template <class T>
__forceinline__ void store_result(const ReduceArgs& args, int64_t at, Wide<T> result) {
  if (args.narrows) {
    static_cast<T*>(args.results)[at] = narrow<T>(result);
  } else {
    static_cast<Wide<T>*>(args.results)[at] = result;
  }
}

template <class Op, class T = ElementOf<Op>>
struct Total : Op {
  using State = Wide<T>;

  static State identity() { return widen(Op::neutral()); }

  template <int kCount>
  __forceinline__ static void absorb(State& state, auto value, auto) {
    state = Op{}(state, thread_reduce<kCount>(value, Op{}));
  }

  static State finish(State state, double divisor) {
    if constexpr (kIs<Op, Sum<T>> && !scalar::Integer<State>) {
      if (divisor != 1) state = state / static_cast<decltype(scalar::math::real(state))>(divisor);
    }
    return state;
  }
  static void store(const ReduceArgs& args, int64_t at, State state) {
    store_result<T>(args, at, finish(state, args.divisor));
  }
};

/// The sum of real numbers over `divisor`. Where the sum overflows, that of shrunken values serves.
template <class T>
struct Mean : Sum<T> {
  struct alignas(8) State {
    Wide<T> total, shrunken;
  };
  static constexpr Wide<T> kShrink = 0x1p-62F;

  static State identity() { return {0, 0}; }
  State operator()(State a, State b) const { return {a.total + b.total, a.shrunken + b.shrunken}; }

  template <int kCount>
  __forceinline__ static void absorb(State& state, auto value, auto) {
    const auto both = [&](int i) { return State{value(i), value(i) * kShrink}; };
    state = Mean{}(state, thread_reduce<kCount>(both, Mean{}));
  }

  static Wide<T> finish(State state, Wide<T> divisor) {
    return isfinite(state.total) ? state.total / divisor : state.shrunken / divisor / kShrink;
  }
  static void store(const ReduceArgs& args, int64_t at, State state) {
    store_result<T>(args, at, finish(state, args.divisor));
  }
};

/// Where the first NaN is, or else the first extreme.
template <class T, bool kLargest>
struct ArgExtreme : Extreme<T, kLargest> {
  struct alignas(8) State {
    Wide<T> value;
    uint32_t position;
  };

  /// It wins only if every element is neutral, and then position 0 is right.
  static State identity() { return {widen(ArgExtreme::neutral()), 0}; }

  __forceinline__ static bool beats(Wide<T> a, Wide<T> b) {
    const bool is_no_better =
        kLargest ? scalar::precedes_or_equals(a, b) : scalar::precedes_or_equals(b, a);
    return !scalar::is_nan(b) & (!is_no_better | (kIs<T, Complex> && scalar::is_nan(a)));
  }

  State operator()(State a, State b) const {
    const bool takes_b =
        b.position < a.position ? !beats(a.value, b.value) : beats(b.value, a.value);
    return takes_b ? b : a;
  }

  template <int kCount>
  __forceinline__ static void absorb(State& state, auto value, auto position) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (beats(value(i), state.value)) state = {value(i), position(i)};
    }
  }

  static void store(const ReduceArgs& args, int64_t at, State state) {
    static_cast<uint32_t*>(args.results)[at] = state.position;
  }
};

/// Stores the logarithm of the sum of exponentials if it `narrows`, and otherwise its state.
template <class T>
struct LogSumExp : LogAddExp<T> {
  using State = OnlineSoftmax;
  /// The quick one's error is far below a half type's last place.
  struct Exp {
    float operator()(float x) const { return kIsHalf<T> ? __expf(x) : expf(x); }
  };

  static State identity() { return State::empty(); }
  State operator()(State a, State b) const { return a.merged(b, Exp{}); }

  template <int kCount>
  __forceinline__ static void absorb(State& state, auto value, auto) {
    state.update<kCount>(value, Exp{});
  }

  static float finish(State state, double = 1) { return state.max + logf(state.sum); }
  static void store(const ReduceArgs& args, int64_t at, State state) {
    if (args.narrows) return store_result<T>(args, at, finish(state));
    static_cast<State*>(args.results)[at] = state;
  }
};

}  // namespace brazen::cuda
