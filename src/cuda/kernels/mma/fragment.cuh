#pragma once

// Where the tensor cores' operands lie. A register holds two halves of an 8 by 8 tile, or two
// registers hold two floats, and `wgmma` gives each of its warps 16 rows in the same way:
//
//   a tile, by lane          a (16 x 16)         b^T (8 x 16)     sums (16 x 8 n)
//    0  0  1  1  2  2  3  3  +------+------+     +----+----+      +-----------+-----------+--
//    4  4  5  5  6  6  7  7  | a[0] | a[2] |     | b0 | b1 |      | [0][0, 1] | [1][0, 1] |
//    :                    :  +------+------+     +----+----+      +-----------+-----------+--
//   28 28 29 29 30 30 31 31  | a[1] | a[3] |                      | [0][2, 3] | [1][2, 3] |
//                            +------+------+                      +-----------+-----------+--

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/ptx/mma.cuh"
#include "cuda/kernels/ptx/wgmma.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A warp's 16 rows of sums: [n][2 * r + c] is in row `lane_row(r)`, and in column
/// `8 * n + lane_column() + c`.
template <int kColumns>
using Fragment = float[kColumns / 8][4];

__forceinline__ int lane_row(int r) { return threadIdx.x % kWarp / 4 + 8 * r; }
__forceinline__ int lane_column() { return threadIdx.x % 4 * 2; }

/// Calls `visitor(value, r, column)`, with the column counted from `lane_column()`.
template <int kCount, class Visitor>
__forceinline__ void for_each_value(float (&fragment)[kCount][4], Visitor visitor) {
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) visitor(fragment[n][i], i / 2, 8 * n + i % 2);
  }
}

/// The 128-byte swizzle, which TMA writes and `wgmma` reads, puts the rows of an 8 by 8 tile in
/// different banks. This is the byte at which a row's 16-byte chunk lies, from a multiple of 1024:
///
///   row 0   0 1 2 3 4 5 6 7
///   row 1   1 0 3 2 5 4 7 6
///   row 2   2 3 0 1 6 7 4 5  and so on, for eight rows
constexpr int swizzled(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

/// `wgmma`'s descriptor of swizzled rows. Both arguments count 16 bytes, and `start` is 2 further
/// for each 16 columns to skip. A transposed operand has `panel` from each 64 columns to the next.
__forceinline__ uint64_t wgmma_descriptor(uint32_t start, uint32_t panel = 0) {
  constexpr uint64_t kEightRows = 1024 / 16, kSwizzle128 = 1;
  return kSwizzle128 << 62 | kEightRows << 32 | (start + (panel << 16));
}

}  // namespace brazen::cuda
