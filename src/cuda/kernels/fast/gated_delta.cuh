#pragma once

// The gated delta rule. Rows of the state never meet, so kLanes lanes keep one in registers through
// every step, each lane kPacks packs of kWidth.

#include "cuda/kernels/fast/rows.cuh"

namespace brazen::cuda {

template <int kLanes, int kPacks, int kWidth>
struct LaneFeatures {
  static constexpr int kCount = kPacks * kWidth;

  static int place(int pack) { return (pack * kLanes + threadIdx.x % kLanes) * kWidth; }

  /// Features past the end stay zero.
  __forceinline__ void load(const float* row, int length) {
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
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i % 2] += (*this)[i] * other[i];
    return warp_sum<kLanes>(sums[0] + sums[1]);
  }

  Pack<float, kWidth> packs[kPacks] = {};
};

template <int kLanes, int kPacks, int kWidth, bool kDecayPerFeature>
__global__ __launch_bounds__(kDeltaThreads) void gated_delta(
    const __grid_constant__ GatedDeltaArgs args) {
  using Features = LaneFeatures<kLanes, kPacks, kWidth>;
  // Spare lanes take part in the shuffles, with nothing to load or store.
  const bool is_spare = thread_number() / kLanes >= args.rows;
  const int64_t row = is_spare ? 0 : thread_number() / kLanes;
  const int length = is_spare ? 0 : args.key_width;
  int64_t batch = row;
  const int64_t feature = args.width.split(batch), head = args.heads.split(batch);
  int64_t key_head = head;
  args.group.split(key_head);
  const int64_t first = batch * args.steps, end = first + args.steps;
  const auto gate_at = [&](int64_t step) { return step * args.heads.divisor + head; };

  struct Step {
    Features query, key, decays;
    float value, decay, beta;
    bool counts;
  };
  const auto load = [&](Step& step, int64_t at) {
    if (at >= end) return;
    const int64_t key = (at * args.key_heads + key_head) * args.key_width;
    step.query.load(args.q + key, length);
    step.key.load(args.k + key, length);
    if constexpr (kDecayPerFeature) {
      step.decays.load(args.gamma + gate_at(at) * args.key_width, length);
    } else {
      step.decay = args.gamma[gate_at(at)];
    }
    step.value = args.v[gate_at(at) * args.width.divisor + feature];
    step.beta = args.beta[gate_at(at)];
    step.counts = args.mask == nullptr || args.mask[at] != 0;
  };
  Features state;
  const auto take = [&](Step& step, int64_t at) {
    // A warp can span two batch entries, so a masked step is worked out, and then dropped.
    Features updated;
#pragma unroll
    for (int i = 0; i < Features::kCount; ++i) {
      updated[i] = state[i] * (kDecayPerFeature ? step.decays[i] : step.decay);
    }
    const float correction = (step.value - updated.dot(step.key)) * step.beta;
#pragma unroll
    for (int i = 0; i < Features::kCount; ++i) updated[i] += step.key[i] * correction;
    const float result = updated.dot(step.query);
    if (step.counts) state = updated;
    if (threadIdx.x % kLanes == 0 && !is_spare) {
      args.out[gate_at(at) * args.width.divisor + feature] = step.counts ? result : 0;
    }
  };

  await_inputs();
  state.load(args.state + row * args.key_width, length);
  // The loads run two steps ahead of the arithmetic, which is one long chain.
  constexpr int kAhead = 2;
  Step steps[kAhead + 1];
#pragma unroll
  for (int i = 0; i < kAhead; ++i) load(steps[i], first + i);
  for (int64_t done = 0; done < args.steps; done += kAhead + 1) {
#pragma unroll
    for (int i = 0; i <= kAhead; ++i) {
      load(steps[(i + kAhead) % (kAhead + 1)], first + done + i + kAhead);
      if (done + i < args.steps) take(steps[i], first + done + i);
    }
  }
  state.store(args.last_state + row * args.key_width, length);
}

}  // namespace brazen::cuda
