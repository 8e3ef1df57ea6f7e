#pragma once

// The two products that attention is made of, for each MmaKind. All leave their results in the same
// registers, so the kernels are written once.
//
//   qk(scores, a, row, b)   scores = a[row ...] b^T, where `row` is this warp's first
//   pv(sums, p, b)          sums += p b, where `p` is the `operand` of a fragment
//
// `wgmma` is still running when its call returns. `wait<n>(result)` waits until at most the last n
// products are, and must name each result before it is touched.

#include "cuda/kernels/attention/tile.cuh"

namespace brazen::cuda {

/// For float32, and for bfloat16 before sm_80.
template <class T, int kKind>
struct TileMma {
  template <int kCount>
  __forceinline__ static auto operand(const float (&fragment)[kCount][4]) {
    return bit_cast<Pack<float[4], kCount>>(fragment);
  }

  template <class A, class B>
  __forceinline__ static void qk(Fragment<B::kRows>& scores, A a, int row, B b) {
    for_each_value(scores, [](float& value, int, int) { value = 0; });
#pragma unroll 2
    for (int at = 0; at < A::kWidth; at += 4) {
      const auto read = [&](const T* from) { return widen_pack(load_pack<4>(from + at)); };
      const Pack<float, 4> own[] = {read(a.row(row + lane_row(0))), read(a.row(row + lane_row(1)))};
      for_each_value(scores, [&](float& value, int r, int column) {
        const Pack<float, 4> other = read(b.row(lane_column() + column));
        // Short sums first, which makes the chain of roundings a quarter as long.
        float part = own[r][0] * other[0];
#pragma unroll
        for (int i = 1; i < 4; ++i) part = fmaf(own[r][i], other[i], part);
        value += part;
      });
    }
  }

  template <class B>
  __forceinline__ static void pv(Fragment<B::kWidth>& sums, const auto& p, B b) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int i = 0; i < B::kRows / 4; ++i) {
        const float weights[] = {__shfl_sync(kAllLanes, p[i / 2][i % 2], holder, 4),
                                 __shfl_sync(kAllLanes, p[i / 2][i % 2 + 2], holder, 4)};
        const T* row = b.row(i / 2 * 8 + 2 * holder + i % 2) + lane_column();
#pragma unroll
        for (int n = 0; n < B::kWidth / 8; ++n) {
          const Pack<float, 2> pair = widen_pack(load_pack<2>(row + 8 * n));
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[n][j] += weights[j / 2] * pair[j % 2];
        }
      }
    }
  }

  template <int kPending>
  static void wait(auto&) {}
};

template <class T>
struct TileMma<T, kMma> : TileMma<T, kSimt> {
  template <int kCount>
  __forceinline__ static auto operand(const float (&fragment)[kCount][4]) {
    return bit_cast<Pack<uint32_t[4], kCount / 2>>(
        narrow_pack<T>(bit_cast<Pack<float, 4 * kCount>>(fragment)));
  }

  template <class A, class B>
  __forceinline__ static void qk(Fragment<B::kRows>& scores, A a, int row, B b) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t from_a = shared_address(a.data) + A::offset(row + lane % 16, lane / 16);
    const uint32_t from_b =
        shared_address(b.data) + B::offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    for_each_value(scores, [](float& value, int, int) { value = 0; });
#pragma unroll
    for (int chunk = 0; chunk < A::kChunks; chunk += 2) {
      uint32_t left[4];
      ldmatrix(left, from_a + A::offset(0, chunk));
#pragma unroll
      for (int n = 0; n < B::kRows / 8; n += 2)
        mma_16x16<false>(scores + n, left, from_b + B::offset(8 * n, chunk));
    }
  }

  template <class B>
  __forceinline__ static void pv(Fragment<B::kWidth>& sums, const auto& p, B b) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t from = shared_address(b.data) + B::offset(lane % 16, lane / 16);
#pragma unroll
    for (int k = 0; k < B::kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < B::kChunks; n += 2)
        mma_16x16<true>(sums + n, p[k], from + B::offset(16 * k, n));
    }
  }

 private:
  template <bool kTransposed>
  __forceinline__ static void mma_16x16(float (*sums)[4], const uint32_t (&a)[4], uint32_t b) {
    uint32_t right[4];
    ldmatrix<kTransposed>(right, b);
    mma<T>(sums[0], a, right[0], right[1]);
    mma<T>(sums[1], a, right[2], right[3]);
  }
};

/// Four warps take 64 rows, and read the tiles where they lie.
template <class T>
struct TileMma<T, kWgmma> : TileMma<T, kMma> {
  template <class A, class B>
  __forceinline__ static void qk(Fragment<B::kRows>& scores, A a, int row, B b) {
    const uint32_t left = shared_address(a.data) / 16 + row / 64 * (A::offset(64, 0) / 16);
    const uint32_t right = shared_address(b.data) / 16;
    pin(scores);
    wgmma_fence();
    wgmma<T, B::kRows, false>(scores, describe<A>(left, 0, 0), describe<B>(right, 0, 0));
#pragma unroll
    for (int chunk = 2; chunk < A::kChunks; chunk += 2)
      wgmma<T, B::kRows>(scores, describe<A>(left, 0, chunk), describe<B>(right, 0, chunk));
    wgmma_commit();
  }

  template <class B>
  __forceinline__ static void pv(Fragment<B::kWidth>& sums, auto& p, B b) {
    const uint32_t right = shared_address(b.data) / 16;
    pin(p.items);
    pin(sums);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < B::kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < B::kChunks; n += 16) {
        const uint64_t columns = describe<B>(right, 16 * k, n);
        if (n + 16 <= B::kChunks) wgmma<T, 128, true, true>(sums + n, p[k], columns);
        if (n + 16 > B::kChunks) wgmma<T, 64, true, true>(sums + n, p[k], columns);
      }
    }
    wgmma_commit();
  }

  template <int kPending>
  __forceinline__ static void wait(auto& result) {
    wgmma_wait<kPending>();
    pin(result);
  }

 private:
  template <class Tile>
  __forceinline__ static uint64_t describe(uint32_t start, int row, int chunk) {
    return wgmma_descriptor(start + Tile::offset(row, chunk) / 16, Tile::offset(0, 8) / 16);
  }
};

}  // namespace brazen::cuda
