#pragma once

#include "cuda/kernels/elementwise_args.h"
#include "cuda/kernels/scalar.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

template <int kIndex, class First, class... Rest>
__forceinline__ auto nth(First first, Rest... rest) {
  if constexpr (kIndex == 0) {
    return first;
  } else {
    return nth<kIndex - 1>(rest...);
  }
}

/// A Program::Instruction. Values pass between steps as they would be stored, which rounds them.
template <class Row, class Result, int kA, int kB, int kC>
struct Step {
  template <class... Values>
  __forceinline__ static Result apply(Values... values) {
    auto a = widen(nth<kA>(values...));
    // The compilers can often tell what an integer is. They would then work out the functions that
    // follow beforehand, and round otherwise than the GPU does. They cannot tell that this is
    // false.
    if constexpr (scalar::Integer<decltype(a)> && !scalar::Integer<Wide<Result>>) {
      a ^= blockIdx.y >= gridDim.y;
    }
    return narrow<Result>(Row::value(a, widen(nth<kB>(values...)), widen(nth<kC>(values...))));
  }
};

template <class First, class... Rest>
struct Chain {
  /// Calls `finish` with the inputs and every step's result.
  template <class Finish, class... Values>
  __forceinline__ static void apply(Finish finish, Values... values) {
    if constexpr (sizeof...(Rest) == 0) {
      finish(values..., First::apply(values...));
    } else {
      Chain<Rest...>::apply(finish, values..., First::apply(values...));
    }
  }
};

/// Output `kNumber` is the chain's value `kValue`.
template <int kNumber, int kValue, class T, int kWidth>
struct Results {
  template <class... Values>
  __forceinline__ void keep(int i, Values... values) {
    pack[i] = nth<kValue>(values...);
  }
  __forceinline__ void store(void* const* outputs, int64_t offset) const {
    store_pack(static_cast<T*>(outputs[kNumber]) + offset, pack);
  }

  Pack<T, kWidth> pack;
};

template <int kNumber, int kValue, class T>
struct Output {
  template <int kWidth>
  using Held = Results<kNumber, kValue, T, kWidth>;
};

template <class... Each>
struct Outputs {
  template <int kWidth>
  struct Held : Each::template Held<kWidth>... {
    template <class... Values>
    __forceinline__ void keep(int i, Values... values) {
      (static_cast<typename Each::template Held<kWidth>&>(*this).keep(i, values...), ...);
    }
    __forceinline__ void store(void* const* outputs, int64_t offset) const {
      (static_cast<const typename Each::template Held<kWidth>&>(*this).store(outputs, offset), ...);
    }
  };
};

template <int kNumber, class T>
struct Input {
  static constexpr int kIndex = kNumber;

  template <int kWidth>
  __forceinline__ static Pack<T, kWidth> read(const auto& operand, int64_t offset) {
    const T* source = static_cast<const T*>(operand.data) + offset;
    if (kWidth > 1 && operand.steps.along[0] != 0) return load_pack<kWidth>(source);
    T value = bit_cast<Pack<T, 8 / sizeof(T)>>(operand.value)[0];
    if (operand.data != nullptr) value = *source;
    Pack<T, kWidth> repeated;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) repeated[i] = value;
    return repeated;
  }
};

/// Computes `kWidth` elements from `first` on, which lie in one row.
template <int kWidth, class Function, class Written, class... Inputs>
__forceinline__ void apply_at(const ElementwiseArgs<sizeof...(Inputs)>& args, int64_t first) {
  int64_t offsets[sizeof...(Inputs)] = {};
  int64_t written = 0;
  args.walk.visit(first, [&](int axis, int64_t at) {
    ((offsets[Inputs::kIndex] += at * args.inputs[Inputs::kIndex].steps.along[axis]), ...);
    written += at * args.output_steps.along[axis];
  });
  [&](const auto&... packs) {
    typename Written::template Held<kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Function::apply([&](auto... values) { results.keep(i, values...); }, packs[i]...);
    }
    results.store(args.outputs, written);
  }(Inputs::template read<kWidth>(args.inputs[Inputs::kIndex], offsets[Inputs::kIndex])...);
}

template <int kWidth, class Function, class Written, class... Inputs>
__global__ __launch_bounds__(kElementwiseThreads) void elementwise(
    const __grid_constant__ ElementwiseArgs<sizeof...(Inputs)> args) {
  await_inputs();
  int64_t first = thread_number() * kWidth;
  if (first + kWidth <= args.count) {
    apply_at<kWidth, Function, Written, Inputs...>(args, first);
  } else if constexpr (kWidth > 1) {
#pragma unroll 1
    for (; first < args.count; ++first) apply_at<1, Function, Written, Inputs...>(args, first);
  }
}

}  // namespace brazen::cuda
