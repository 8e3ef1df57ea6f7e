#pragma once

#include "cuda/kernels/reduce/online_softmax.cuh"
#include "cuda/kernels/rowwise/args.h"

namespace brazen::cuda {

/// The losses or, given their cotangents, the logits' own, which may be written over the logits.
template <class T, bool kBackward>
__global__ __launch_bounds__(kMaxRowThreads,
                             2) void cross_entropy(const __grid_constant__ CrossEntropyArgs args) {
  constexpr int kPack = kPackLength<T>, kPacks = 4;
  const int64_t row = row_number(), classes = row < args.logits.count ? args.logits.length : 0;
  const T* logits = args.logits.start<T>(row);
  const T filler = narrow<T>(-kInfinity);
  const FastExp exp;
  await_inputs();

  OnlineSoftmax softmax = OnlineSoftmax::empty();
  stream_peeled_row<kPacks>(logits, classes, filler, [&](const auto& packs, PackLayout) {
    auto values = packs.widened();
    softmax.update<kPack * kPacks>([&](int i) -> float& { return values[i]; }, exp);
  });
  softmax.raise(block_reduce(softmax.max, -kLargestFloat, Fmax{}), exp);
  softmax.sum = block_sum(softmax.sum);
  if (row >= args.logits.count) return;

  const int64_t given = args.targets[row], target = given < 0 ? given + classes : given;
  const bool counts = given != args.ignored && target >= 0 && target < classes;
  if (!counts && given != args.ignored) args.fault.raise();
  if constexpr (!kBackward) {
    if (threadIdx.x != 0) return;
    static_cast<float*>(args.out)[row] =
        counts ? logf(softmax.sum) + (softmax.max - widen(logits[target])) : 0;
  } else {
    const float cotangent = args.cotangent[row], factor = cotangent / softmax.sum;
    T* out = static_cast<T*>(args.out) + row * classes;
    stream_peeled_row<kPacks>(logits, classes, filler, [&](const auto& packs, PackLayout layout) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const int hit = min(static_cast<uint64_t>(target - layout.at(p)), uint64_t{kPack});
        Pack<float, kPack> values = widen_pack(packs[p]);
#pragma unroll
        for (int i = 0; i < kPack; ++i)
          values[i] = (exp(values[i] - softmax.max) - (i == hit ? softmax.sum : 0)) * factor;
        if (!counts || cotangent == 0) values = {};
        store_ragged(out + layout.at(p), narrow_pack<T>(values), layout.count(p));
      }
    });
  }
}

}  // namespace brazen::cuda
