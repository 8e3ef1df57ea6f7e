#pragma once

// What the fused ops share. A row belongs to a team, which is a block's x axis: either a power of
// two up to a warp, with more rows along y, or the whole block.

#include "cuda/kernels/fast/row_args.h"
#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

inline constexpr float kLargestFloat = 0x1.fffffep127F;
inline constexpr float kLog2E = 0x1.715476p0F;

__forceinline__ int64_t team_number() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
}

template <class Combine>
__forceinline__ float team_reduce(float value, float identity, Combine combine) {
  if (blockDim.x > kWarp) return block_reduce(value, identity, combine);
#pragma unroll
  for (int mask = kWarp / 2; mask > 0; mask /= 2) {
    if (mask < blockDim.x) value = combine(value, shuffle_xor(value, mask));
  }
  return value;
}

__forceinline__ float team_sum(float value) {
  return team_reduce(value, 0, [](float a, float b) { return a + b; });
}

template <class T, int kWidth>
__forceinline__ void store_narrowed(T* destination, const Pack<float, kWidth>& wide) {
  store_pack(destination, narrow_pack<T>(wide));
}

/// One of the threads that share a row.
struct Member {
  unsigned number = threadIdx.x, count = blockDim.x;
};

/// Calls `visitor(at, values)` for this thread's share of a row. Rows can start anywhere, so the
/// elements around the aligned packs come singly, as all do if not `in_packs`.
template <class T, class Visitor>
__forceinline__ void visit_row(const T* row, int64_t length, Member self, bool in_packs,
                               Visitor visitor) {
  constexpr int kWidth = 16 / sizeof(T), kAtOnce = 4;
  const int64_t unaligned = -reinterpret_cast<uintptr_t>(row) % 16 / sizeof(T);
  const int64_t begin = in_packs ? min(unaligned, length) : length;
  const int64_t packed = (length - begin) / kWidth * kWidth, end = begin + packed;
  const int step = self.count * kWidth;
  for (int64_t at = begin + self.number * kWidth; at < end; at += kAtOnce * step) {
    uint4 words[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (at + i * step < end) words[i] = *reinterpret_cast<const uint4*>(row + at + i * step);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (at + i * step >= end) break;
      visitor(at + i * step, widen_pack(bit_cast<Pack<T, kWidth>>(words[i])));
    }
  }
#pragma unroll 1
  for (int64_t i = self.number; i < length - packed; i += self.count) {
    const int64_t at = i < begin ? i : i + packed;
    visitor(at, widen_pack(load_pack<1>(row + at)));
  }
}

/// Values past int64 saturate.
__forceinline__ int64_t integer_of_row(const RowIntegers& integers, int64_t row) {
  if (integers.data == nullptr) return integers.value;
  const auto read = [&]<class Signed, class Unsigned>(Signed, Unsigned) -> int64_t {
    const Unsigned word = static_cast<const Unsigned*>(integers.data)[row * integers.stride];
    if (integers.is_signed) return static_cast<Signed>(word);
    return min(static_cast<uint64_t>(word), ~uint64_t{0} >> 1);
  };
  if (integers.bytes == 4) return read(int32_t{}, uint32_t{});
  if (integers.bytes == 8) return read(int64_t{}, uint64_t{});
  return integers.bytes == 2 ? read(int16_t{}, uint16_t{}) : read(int8_t{}, uint8_t{});
}

}  // namespace brazen::cuda
