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
    // follow beforehand, and round otherwise than the GPU does. They cannot tell that this is zero.
    if constexpr (scalar::Integer<decltype(a)> && !scalar::Integer<Wide<Result>>) a ^= blockIdx.y;
    return narrow<Result>(Row::value(a, widen(nth<kB>(values...)), widen(nth<kC>(values...))));
  }
};

template <class First, class... Rest>
struct Chain {
  template <class... Values>
  __forceinline__ static auto apply(Values... values) {
    if constexpr (sizeof...(Rest) == 0) {
      return First::apply(values...);
    } else {
      return Chain<Rest...>::apply(values..., First::apply(values...));
    }
  }
};

template <int kNumber, class T>
struct Input {
  static constexpr int kIndex = kNumber;

  template <int kWidth>
  __forceinline__ static Pack<T, kWidth> read(const Operand& operand, int64_t offset) {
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
template <int kWidth, class Function, class... Inputs>
__forceinline__ void apply_at(const ElementwiseArgs<sizeof...(Inputs)>& args, int64_t first) {
  int64_t offsets[sizeof...(Inputs)] = {};
  int64_t written = 0;
  args.walk.visit(first, [&](int axis, int64_t at) {
    ((offsets[Inputs::kIndex] += at * args.inputs[Inputs::kIndex].steps.along[axis]), ...);
    written += at * args.output.steps.along[axis];
  });
  [&](const auto&... packs) {
    using Result = decltype(Function::apply(packs[0]...));
    Pack<Result, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) results[i] = Function::apply(packs[i]...);
    store_pack(static_cast<Result*>(args.output.data) + written, results);
  }(Inputs::template read<kWidth>(args.inputs[Inputs::kIndex], offsets[Inputs::kIndex])...);
}

template <int kWidth, class Function, class... Inputs>
__global__ __launch_bounds__(kElementwiseThreads) void elementwise(
    const __grid_constant__ ElementwiseArgs<sizeof...(Inputs)> args) {
  await_inputs();
  int64_t first = thread_number() * kWidth;
  if (first + kWidth <= args.count) {
    apply_at<kWidth, Function, Inputs...>(args, first);
  } else if constexpr (kWidth > 1) {
#pragma unroll 1
    for (; first < args.count; ++first) apply_at<1, Function, Inputs...>(args, first);
  }
}

}  // namespace brazen::cuda
