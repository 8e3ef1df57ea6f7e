#pragma once

// The two products that attention is made of, on each kind of unit. All leave their results in the
// same registers, so the kernels are written once.
//
//   dots(scores, a, row, b)          scores = a[row ...] b^T, where `row` is this warp's first
//   add_weighted(sums, weights, b)   sums += weights b, with Weights made from a Fragment
//
// A product may still be running when its call returns. `finish<n>(result)` waits until at most the
// last n are, and must name each result before it is touched.

#include "cuda/kernels/fast/tiles.cuh"
#include "cuda/kernels/fast/warpgroup_products.cuh"

namespace brazen::cuda {

struct ImmediateProducts {
  static constexpr bool kRunsBehind = false;

  template <int kPending, class Result>
  static void finish(Result&) {}
  static void fence_copies() {}
};

/// For float32, and for bfloat16 before sm_80.
template <class T>
struct LaneProducts : ImmediateProducts {
  template <int kColumns>
  struct Weights {
    __forceinline__ explicit Weights(const Fragment<kColumns>& from) {
      memcpy(values, from, sizeof(values));
    }
    Fragment<kColumns> values;
  };

  template <class A, class B>
  __forceinline__ static void dots(Fragment<B::kRows>& scores, A a, int row, B b) {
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
  __forceinline__ static void add_weighted(Fragment<B::kWidth>& sums,
                                           const Weights<B::kRows>& weights, B b) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int i = 0; i < B::kRows / 4; ++i) {
        const float upper = __shfl_sync(kAllLanes, weights.values[i / 2][i % 2], holder, 4);
        const float lower = __shfl_sync(kAllLanes, weights.values[i / 2][i % 2 + 2], holder, 4);
        const T* row = b.row(i / 2 * 8 + 2 * holder + i % 2) + lane_column();
#pragma unroll
        for (int n = 0; n < B::kWidth / 8; ++n) {
          const Pack<float, 2> pair = widen_pack(load_pack<2>(row + 8 * n));
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[n][j] += (j < 2 ? upper : lower) * pair[j % 2];
        }
      }
    }
  }
};

/// Rounded to T, as the left operands of `mma` and `wgmma`.
template <class T, int kColumns>
struct RoundedWeights {
  __forceinline__ explicit RoundedWeights(const Fragment<kColumns>& from) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      words[i / 4][i % 4] = narrow_pair<T>(from[i / 2][i % 2 * 2], from[i / 2][i % 2 * 2 + 1]);
    }
  }
  uint32_t words[kColumns / 16][4];
};

template <class T>
struct WarpProducts : ImmediateProducts {
  template <int kColumns>
  using Weights = RoundedWeights<T, kColumns>;

  template <class A, class B>
  __forceinline__ static void dots(Fragment<B::kRows>& scores, A a, int row, B b) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t from_a = shared_address(a.data) + A::offset(row + lane % 16, lane / 16);
    const uint32_t from_b =
        shared_address(b.data) + B::offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    for_each_value(scores, [](float& value, int, int) { value = 0; });
#pragma unroll
    for (int chunk = 0; chunk < A::kChunks; chunk += 2) {
      uint32_t left[4], right[4];
      ldmatrix(left, from_a + A::offset(0, chunk));
#pragma unroll
      for (int n = 0; n < B::kRows / 8; n += 2) {
        ldmatrix(right, from_b + B::offset(8 * n, chunk));
        mma<T>(scores[n], left, right[0], right[1]);
        mma<T>(scores[n + 1], left, right[2], right[3]);
      }
    }
  }

  template <class B>
  __forceinline__ static void add_weighted(Fragment<B::kWidth>& sums,
                                           const Weights<B::kRows>& weights, B b) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t from = shared_address(b.data) + B::offset(lane % 16, lane / 16);
#pragma unroll
    for (int k = 0; k < B::kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < B::kChunks; n += 2) {
        uint32_t right[4];
        ldmatrix<true>(right, from + B::offset(16 * k, n));
        mma<T>(sums[n], weights.words[k], right[0], right[1]);
        mma<T>(sums[n + 1], weights.words[k], right[2], right[3]);
      }
    }
  }
};

template <class T, int kUnit>
struct Products : LaneProducts<T> {};
template <class T>
struct Products<T, kByWarps> : WarpProducts<T> {};
template <class T>
struct Products<T, kByWarpgroups> : WarpgroupProducts<T> {
  template <int kColumns>
  using Weights = RoundedWeights<T, kColumns>;
};

}  // namespace brazen::cuda
