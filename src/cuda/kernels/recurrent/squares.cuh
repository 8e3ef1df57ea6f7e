#pragma once

// A warp's products of 16 by 16 matrices, in bfloat16. An operand that must keep more bits is the
// sum of two.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

/// A Fragment<16> as a value. Its pairs are in the order of a left operand's registers.
using Square = Pack<float, 8>;
__forceinline__ int square_row(int i) { return lane_row(i / 2 % 2); }
__forceinline__ int square_column(int i) { return i / 4 * 8 + lane_column() + i % 2; }

/// An operand, and one in two parts, of which the first is the larger.
using Halves = Pack<uint32_t, 4>;
using Split = Pack<Halves, 2>;

template <int kCount>
__forceinline__ auto split(const Pack<float, kCount>& values) {
  Pack<Pack<uint32_t, kCount / 2>, 2> parts;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    parts[0][i] = narrow_pair<BFloat>(values[2 * i], values[2 * i + 1]);
    const float2 rounded = widen_pair<BFloat>(parts[0][i]);
    parts[1][i] = narrow_pair<BFloat>(values[2 * i] - rounded.x, values[2 * i + 1] - rounded.y);
  }
  return parts;
}

/// A right operand from shared memory, whose lines lie kPitch bytes apart. They are its rows, or
/// else its columns.
template <bool kAreRows, int kPitch>
__forceinline__ Halves load_right(const void* corner) {
  const int lane = threadIdx.x % kWarp;
  const int line = kAreRows ? lane % 16 : lane / 16 * 8 + lane % 8;
  Halves tiles;
  ldmatrix<kAreRows>(tiles.items,
                     shared_address(corner) + line * kPitch + lane / (kAreRows ? 16 : 8) % 2 * 16);
  return tiles;
}

/// sums += left right
__forceinline__ void multiply(Square& sums, const Halves& left, const Halves& right) {
  auto halves = bit_cast<Pack<float[4], 2>>(sums);
  mma<BFloat>(halves[0], left.items, right[0], right[1]);
  mma<BFloat>(halves[1], left.items, right[2], right[3]);
  sums = bit_cast<Square>(halves);
}
__forceinline__ void multiply(Square& sums, const Split& left, const Halves& right) {
  multiply(sums, left[1], right);
  multiply(sums, left[0], right);
}
__forceinline__ void multiply(Square& sums, const Split& left, const Split& right) {
  multiply(sums, left[0], right[1]);
  multiply(sums, left, right[0]);
}

}  // namespace brazen::cuda
