#pragma once

// The gated delta rule. Rows of the state never meet, so kLanes lanes keep one in registers through
// every step, each lane kPacks packs of kWidth. A block has rows of one head. The steps are one
// long chain, so their inputs come to shared memory a run ahead.

#include "cuda/kernels/fast/rows.cuh"
#include "cuda/kernels/mma/fragment.cuh"

namespace brazen::cuda {

template <int kLanes, int kPacks, int kWidth>
struct LaneFeatures {
  static constexpr int kCount = kPacks * kWidth, kLength = kCount * kLanes;

  static int place(int pack) { return (pack * kLanes + threadIdx.x % kLanes) * kWidth; }

  /// Features past the end are zero.
  __forceinline__ explicit LaneFeatures(const float* row, int length = kLength) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (place(i) < length) packs[i] = load_pack<kWidth>(row + place(i));
    }
  }
  __forceinline__ void store(float* row, int length) const {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (place(i) < length) store_pack(row + place(i), packs[i]);
    }
  }

  float& operator[](int i) { return packs[i / kWidth][i % kWidth]; }
  __forceinline__ float dot(LaneFeatures& other) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i % 4] += (*this)[i] * other[i];
    return warp_sum<kLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  Pack<float, kWidth> packs[kPacks] = {};
};

template <int kLanes, int kPacks, int kWidth, bool kDecayPerFeature>
__global__ __launch_bounds__(kDeltaThreads,
                             2) void gated_delta(const __grid_constant__ GatedDeltaArgs args) {
  using Features = LaneFeatures<kLanes, kPacks, kWidth>;
  constexpr int kLength = Features::kLength, kRows = kDeltaThreads / kLanes;
  struct alignas(16) Step {
    float query[kLength], key[kLength], decays[kDecayPerFeature ? kLength : 1];
    float values[kRows], beta, counts;
  };
  constexpr int kRun =
      kLength <= 128 && !kDecayPerFeature ? 16 : 1024 / (kLength < 128 ? 128 : kLength);
  __shared__ Step runs[2][kRun];

  int64_t batch = blockIdx.x;
  const int own = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int64_t feature = args.row_tiles.split(batch) * kRows + own, head = args.heads.split(batch);
  int64_t key_head = head;
  args.group.split(key_head);
  const bool exists = feature < args.width;
  const int64_t end = (batch + 1) * args.steps;
  const auto gate_at = [&](int64_t step) { return step * args.heads.divisor + head; };

  // The lanes of each row copy some steps' features, and every step's value for that row.
  const auto copy = [&](Step* run, int64_t first) {
    const int count = min(end - first, int64_t{kRun});
    for (int i = own; i < count; i += kRows) {
      const int64_t key = ((first + i) * args.key_heads + key_head) * args.key_width;
      const int64_t gate = gate_at(first + i);
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        const int at = Features::place(pack);
        const bool valid = at < args.key_width;
        cp_async<4 * kWidth>(run[i].query + at, args.q + key + at, valid);
        cp_async<4 * kWidth>(run[i].key + at, args.k + key + at, valid);
        if constexpr (kDecayPerFeature) {
          cp_async<4 * kWidth>(run[i].decays + at, args.gamma + gate * args.key_width + at, valid);
        }
      }
      if (lane == 0) cp_async<4>(&run[i].beta, args.beta + gate);
      if (lane == 1 && !kDecayPerFeature) cp_async<4>(run[i].decays, args.gamma + gate);
      if (lane == 2 && args.mask != nullptr) cp_async<4>(&run[i].counts, args.mask + first + i);
    }
    for (int i = lane; i < count; i += kLanes) {
      cp_async<4>(run[i].values + own, args.v + gate_at(first + i) * args.width + feature, exists);
    }
    cp_async_commit();
  };

  const int64_t state_at =
      ((batch * args.heads.divisor + head) * args.width + feature) * args.key_width;
  const int length = exists ? args.key_width : 0;
  await_inputs();
  copy(runs[0], end - args.steps);
  Features state(args.state + state_at, length);
  const auto take = [&](const Step& step) {
    Features key(step.key), query(step.query), decays(step.decays, kDecayPerFeature ? kLength : 0);
#pragma unroll
    for (int i = 0; i < Features::kCount; ++i)
      state[i] *= kDecayPerFeature ? decays[i] : step.decays[0];
    const float correction = (step.values[own] - state.dot(key)) * step.beta;
#pragma unroll
    for (int i = 0; i < Features::kCount; ++i) state[i] += key[i] * correction;
    return state.dot(query);
  };

  int stage = 0;
  for (int64_t first = end - args.steps; first < end; first += kRun, stage ^= 1) {
    cp_async_wait<0>();
    __syncthreads();
    if (first + kRun < end) copy(runs[stage ^ 1], first + kRun);
    const int count = min(end - first, int64_t{kRun});
    const Step* run = runs[stage];
    float* out = args.out + gate_at(first) * args.width + feature;
    const auto put = [&](int i, float result) {
      if (lane == 0 && exists) out[i * args.heads.divisor * args.width] = result;
    };
    const bool counts = args.mask == nullptr || threadIdx.x % kWarp >= count ||
                        run[threadIdx.x % kWarp].counts != 0;
    const unsigned counted = __ballot_sync(kAllLanes, counts);
    if (counted == kAllLanes && count == kRun) {
      // With no branch between steps, one's loads and last sum overlap its neighbours' work.
#pragma unroll 4
      for (int i = 0; i < kRun; ++i) put(i, take(run[i]));
    } else {
#pragma unroll 1
      for (int i = 0; i < count; ++i) put(i, (counted >> i & 1) != 0 ? take(run[i]) : 0);
    }
  }
  state.store(args.last_state + state_at, length);
}

}  // namespace brazen::cuda
