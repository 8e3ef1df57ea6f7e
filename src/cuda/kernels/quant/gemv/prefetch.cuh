#pragma once

// Brings the first weights of the next gemv to the L2 cache, on sm_90.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/quant/gemv/tiles.cuh"

namespace brazen::cuda {

/// Each block does its share. One whole warp uses it.
template <WarpProduct kProduct>
class Prefetcher {
  /// Where memory is the limit, more would only hold up the blocks that have not finished.
  static constexpr int kSteps = kProduct == WarpProduct::fragment_mma ? 1 : 3;

 public:
  Prefetcher(const Upcoming& upcoming, const GemvJob& job) : upcoming_(upcoming), job_(job) {}

  /// Asks for the next step, if there is one.
  __forceinline__ void advance() {
#if __CUDA_ARCH__ >= 900
    if (done_ == kSteps) return;
    const int first = done_++ * upcoming_.step_rows;
    const int end = min(first + upcoming_.step_rows, upcoming_.block_rows);
    const bool has_experts = upcoming_.experts > 0;
    if (first >= end || (has_experts && uint64_t(job_.expert) >= upcoming_.experts)) return;
    if (!elect_one()) return;
    const int apart = has_experts ? job_.row_groups : gridDim.x;
#pragma unroll 1
    for (int block = has_experts ? job_.row_group : blockIdx.x; block < upcoming_.blocks;
         block += apart) {
      const auto& matrix = upcoming_.matrices[matrix_of_block(upcoming_.matrices, block)];
      const int row = (block - matrix.first_block) * upcoming_.block_rows + first;
      const int rows = min(end - first, matrix.rows - row);
#pragma unroll 1
      for (int i = 0; i < 3 && rows > 0 && upcoming_.row_bytes[i] > 0; ++i) {
        const uint8_t* start = matrix.starts[i] + job_.expert * upcoming_.expert_strides[i] +
                               int64_t{row} * upcoming_.row_bytes[i];
        const int before = reinterpret_cast<uint64_t>(start) % kVectorBytes;
        const int bytes = before + rows * upcoming_.row_bytes[i];
        tma_prefetch(start - before, (bytes + kVectorBytes - 1) & -kVectorBytes);
      }
    }
#endif
  }

 private:
  const Upcoming& upcoming_;
  const GemvJob& job_;
  int done_ = 0;
};

}  // namespace brazen::cuda
