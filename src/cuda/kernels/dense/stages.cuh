#pragma once

// What the tiles that use tensor cores share: a ring of stages in shared memory, filled ahead by
// asynchronous copies, and sums that come out as fragments.

#include "cuda/kernels/dense/fetch.cuh"
#include "cuda/kernels/mma/fragment.cuh"

namespace brazen::cuda {

/// Dynamic shared memory, from its first multiple of kSwizzleBytes on.
template <class T>
__forceinline__ T* stage_memory() {
  extern __shared__ uint4 stages[];
  return reinterpret_cast<T*>(stages + -shared_address(stages) % kSwizzleBytes / sizeof(uint4));
}

/// Emits the two fragments of sums that make up the 16 by 16 tile at (row, column). Neighbouring
/// lanes trade pairs, so that each has a whole run.
template <class Emit>
__forceinline__ void emit_fragments(const float* left, const float* right, int row, int column,
                                    Emit emit) {
  const int lane = threadIdx.x % kWarp;
  const bool odd = lane % 2;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const float x = shuffle_xor(odd ? left[i] : right[i], 1);
    const float y = shuffle_xor(odd ? left[i + 1] : right[i + 1], 1);
    emit(row + lane / 4 + 4 * i, column + (lane & 1) * 8 + (lane & 2) * 2,
         Run<float>{odd ? x : left[i], odd ? y : left[i + 1], odd ? right[i] : x,
                    odd ? right[i + 1] : y});
  }
}

/// Starts to copy a step to a stage, in which an element lies at `Layout::at(line, depth)`.
template <class Layout, class Source, class T>
__forceinline__ void copy_step(const Source& source, const DepthStep& step, T* stage) {
  const auto place = [&](int slot) {
    return stage + Layout::at(source.line(slot), source.depth(slot));
  };
  if (source.is_regular(step)) {
    source.for_each_source(step, [&](int slot, const T* from, bool is_present) {
      cp_async(place(slot), from, is_present);
    });
  } else {
    source.for_each_chunk(step,
                          [&](int slot, const auto& chunk) { store_pack(place(slot), chunk); });
  }
}

/// For each step, calls `fill(step, stage)` and, once this thread's copies have landed,
/// `use(stage, refill)`. That must synchronise the block before it reads or calls `refill()`.
template <int kStages, int kDepth, class Depth, class Fill, class Use>
__forceinline__ void run_stages(Depth depth, Fill fill, Use use) {
  int waiting = 0, stage = 0;
  const auto refill = [&] {
    if (const DepthStep step = depth.next(kDepth); step.length > 0) {
      fill(step, stage);
      ++waiting;
    }
    cp_async_commit();
    stage = stage + 1 == kStages ? 0 : stage + 1;
  };
#pragma unroll 1
  for (int i = 1; i < kStages; ++i) refill();
  for (; waiting > 0; --waiting) {
    cp_async_wait<kStages - 2>();
    use(stage + 1 == kStages ? 0 : stage + 1, refill);
  }
}

}  // namespace brazen::cuda
