#pragma once

// The reductions of reduce.cuh, with an elementwise chain in the place of their loads.

#include "cuda/kernels/elementwise.cuh"
#include "cuda/kernels/reduce/map_reduce_args.h"
#include "cuda/kernels/reduce/reduce.cuh"

namespace brazen::cuda {

/// Stands for a pointer into a chain's result.
template <class Function, class... Inputs>
struct Mapped {
  static constexpr int kInputs = sizeof...(Inputs);

  Mapped operator+(int64_t offset) const { return {args, index + offset}; }

  /// As `Packs::load_ragged`. Packs are whole, and each lies in one row of the walk.
  template <class T, int kPack, int kPacks>
  __forceinline__ void fill(Packs<T, kPack, kPacks>& packs, int64_t step, T filler,
                            auto count) const {
    // The loads of this many packs are in flight together, as far as registers allow.
    constexpr int kAtOnce = kPacks == 1 || kInputs > 4 ? 1 : kInputs > 2 ? 2 : 4;
#pragma unroll
    for (int first = 0; first < kPacks; first += kAtOnce) {
#pragma unroll
      for (int p = first; p < first + kAtOnce; ++p)
        packs.words[p] = packs.gather(nullptr, 0, filler);
      if (count(first) <= 0) continue;
      int64_t offsets[kAtOnce][kInputs] = {};
#pragma unroll
      for (int p = 0; p < kAtOnce; ++p) {
        const int64_t own = index + (count(first + p) > 0 ? first + p : first) * step;
        args.walk.visit(own, [&](int axis, int64_t at) {
          ((offsets[p][Inputs::kIndex] += at * args.inputs[Inputs::kIndex].steps.along[axis]), ...);
        });
      }
      [&](const auto&... loaded) {
#pragma unroll
        for (int p = 0; p < kAtOnce; ++p) {
          Pack<T, kPack> pack;
#pragma unroll
          for (int i = 0; i < kPack; ++i) {
            Function::apply(
                [&](auto... values) { pack[i] = nth<sizeof...(values) - 1>(values...); },
                loaded[p][i]...);
          }
          if (count(first + p) > 0) packs.set(first + p, pack);
        }
      }(read<Inputs, kPack>(offsets)...);
    }
  }

  template <class In, int kPack, int kAtOnce>
  __forceinline__ auto read(const int64_t (&offsets)[kAtOnce][kInputs]) const {
    return make_pack<kAtOnce>([&](int p) {
      return In::template read<kPack>(args.inputs[In::kIndex], offsets[p][In::kIndex]);
    });
  }

  const MapReduceArgs<kInputs>& args;
  int64_t index;
};

template <bool kColumns, class Reducer, int kPack, int kPacks, class Function, class... Inputs>
__global__ __launch_bounds__(kReduceThreads) void map_reduce(
    const __grid_constant__ MapReduceArgs<sizeof...(Inputs)> args) {
  const Mapped<Function, Inputs...> values{args, 0};
  if constexpr (kColumns) {
    reduce_columns_of<Reducer, kPack, kPacks>(values, args.reduce);
  } else {
    reduce_rows_of<Reducer, kPack, kPacks>(values, args.reduce);
  }
}

}  // namespace brazen::cuda
