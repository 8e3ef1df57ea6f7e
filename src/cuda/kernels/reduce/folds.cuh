#pragma once

// What a reduction keeps of the elements that it has seen. A fold has a `State`, which starts as
// `identity`. It can `absorb` values whose positions rise, `combine` two states in either order,
// and `store` one as a result.

#include "cuda/kernels/reduce/combine.cuh"
#include "cuda/kernels/reduce/reduce_args.h"

namespace brazen::cuda {

/// Combines by halves, so that a sum's error grows with the logarithm of the count.
template <class Op, int kCount, class V>
__forceinline__ V combine_all(const V* values) {
  if constexpr (kCount == 1) {
    return *values;
  } else {
    return Op::combine(combine_all<Op, kCount / 2>(values),
                       combine_all<Op, kCount / 2>(values + kCount / 2));
  }
}

template <class Op>
struct Total : Op {
  using T = typename Op::Element;
  using State = Wide<T>;

  static State identity() { return widen(Op::neutral()); }

  template <int kCount, class Position>
  __forceinline__ static State absorb(State state, const State (&values)[kCount], Position) {
    return Op::combine(state, combine_all<Op, kCount>(values));
  }

  static void store(const FoldArgs& args, int64_t at, State state) {
    if constexpr (kIs<Op, Sum<T>> && !scalar::Integer<State>) {
      if (args.divisor != 1)
        state = state / static_cast<decltype(scalar::math::real(state))>(args.divisor);
    }
    put(args, at, state);
  }

  static void put(const FoldArgs& args, int64_t at, State state) {
    if (args.narrows) {
      static_cast<T*>(args.results)[at] = narrow<T>(state);
    } else {
      static_cast<State*>(args.results)[at] = state;
    }
  }
};

/// The sum of real numbers over `divisor`. Where the sum overflows, that of shrunken values serves.
template <class T>
struct Mean {
  using Element = T;
  struct alignas(8) State {
    Wide<T> total, shrunken;
  };
  static constexpr Wide<T> kShrink = 0x1p-62F;

  static T neutral() { return Sum<T>::neutral(); }
  static State identity() { return {0, 0}; }
  static State combine(State a, State b) { return {a.total + b.total, a.shrunken + b.shrunken}; }

  template <int kCount, class Position>
  __forceinline__ static State absorb(State state, const Wide<T> (&values)[kCount], Position) {
    Wide<T> shrunken[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) shrunken[i] = values[i] * kShrink;
    return combine(state,
                   {combine_all<Sum<T>, kCount>(values), combine_all<Sum<T>, kCount>(shrunken)});
  }

  static void store(const FoldArgs& args, int64_t at, State state) {
    const auto divisor = static_cast<Wide<T>>(args.divisor);
    const Wide<T> mean =
        isfinite(state.total) ? state.total / divisor : state.shrunken / divisor / kShrink;
    Total<Sum<T>>::put(args, at, mean);
  }
};

template <class Op>
struct Position;

/// Where the first NaN is, or else the first extreme.
template <class T, bool kLargest>
struct Position<Extreme<T, kLargest>> : Extreme<T, kLargest> {
  struct alignas(8) State {
    Wide<T> value;
    uint32_t position;
  };

  /// It wins only if every element is neutral, and then position 0 is right.
  static State identity() { return {widen(Position::neutral()), 0}; }

  __forceinline__ static bool beats(Wide<T> a, Wide<T> b) {
    const bool is_no_better =
        kLargest ? scalar::precedes_or_equals(a, b) : scalar::precedes_or_equals(b, a);
    return !scalar::is_nan(b) & (!is_no_better | (kIs<T, Complex> && scalar::is_nan(a)));
  }

  template <int kCount, class Where>
  __forceinline__ static State absorb(State state, const Wide<T> (&values)[kCount], Where where) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (beats(values[i], state.value)) state = {values[i], where(i)};
    }
    return state;
  }

  static State combine(State a, State b) {
    const bool takes_b =
        b.position < a.position ? !beats(a.value, b.value) : beats(b.value, a.value);
    return takes_b ? b : a;
  }

  static void store(const FoldArgs& args, int64_t at, State state) {
    static_cast<uint32_t*>(args.results)[at] = state.position;
  }
};

/// Stores the logarithm of the sum of exponentials if it `narrows`, and otherwise its state.
template <class T>
struct LogSumExp {
  using Element = T;
  using State = Exponentials;
  struct Peak {
    static float combine(float a, float b) { return fmaxf(a, b); }
  };

  static T neutral() { return narrow<T>(-kInfinity); }
  static State identity() { return {-kInfinity, 0}; }
  static float shift_for(float peak) { return isfinite(peak) ? peak : 0; }
  /// The quick one's error is far below a half type's last place.
  static float exponential(float x) { return kIsHalf<T> ? __expf(x) : expf(x); }

  template <int kCount, class Position>
  __forceinline__ static State absorb(State state, const float (&values)[kCount], Position) {
    const float peak = fmaxf(state.peak, combine_all<Peak, kCount>(values));
    const float shift = shift_for(peak);
    float terms[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) terms[i] = exponential(values[i] - shift);
    return {peak,
            state.total * exponential(state.peak - shift) + combine_all<Sum<T>, kCount>(terms)};
  }

  static State combine(State a, State b) {
    const float peak = fmaxf(a.peak, b.peak), shift = shift_for(peak);
    return {peak, a.total * exponential(a.peak - shift) + b.total * exponential(b.peak - shift)};
  }

  static void store(const FoldArgs& args, int64_t at, State state) {
    if (args.narrows) {
      static_cast<T*>(args.results)[at] = narrow<T>(shift_for(state.peak) + logf(state.total));
    } else {
      static_cast<State*>(args.results)[at] = state;
    }
  }
};

}  // namespace brazen::cuda
