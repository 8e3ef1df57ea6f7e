#pragma once

// The gated delta rule, in its recurrent form. Rows of the state never meet, so kLanes lanes keep
// one in registers through every step, each lane kPacks packs of kPack. A block has rows of one
// head. The steps are one long chain, so their inputs come to shared memory a chunk ahead.

#include "cuda/kernels/pipeline/multistage.cuh"
#include "cuda/kernels/recurrent/args.h"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

template <int kLanes, int kPacks, int kPack, bool kDecayPerFeature>
__global__ __launch_bounds__(kDeltaThreads,
                             2) void gated_delta(const __grid_constant__ GatedDeltaArgs args) {
  constexpr int kCount = kPacks * kPack, kLength = kCount * kLanes, kRows = kDeltaThreads / kLanes;
  struct alignas(16) Step {
    float query[kLength], key[kLength], decays[kDecayPerFeature ? kLength : 1];
    float values[kRows], beta, counts;
  };
  constexpr int kChunk =
      kLength <= 128 && !kDecayPerFeature ? 16 : 1024 / (kLength < 128 ? 128 : kLength);
  __shared__ Step chunks[2][kChunk];

  int64_t batch = blockIdx.x;
  const int own = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int64_t feature = args.row_tiles.split(batch) * kRows + own, head = args.heads.split(batch);
  int64_t key_head = head;
  args.group.split(key_head);
  const bool exists = feature < args.width;
  const int64_t begin = batch * args.steps, end = begin + args.steps;
  const auto gate_at = [&](int64_t step) { return step * args.heads.divisor + head; };
  const auto layout = [&](int length) { return PackLayout(lane * kPack, kLanes * kPack, length); };
  const auto load = [&](const float* row, int length) {
    return Packs<float, kPack, kPacks>{}.load(row, 1, layout(length)).widened();
  };

  // The lanes of each row copy some steps' features, and every step's value for that row.
  int64_t copied = begin;
  const auto copy = [&](int stage) {
    Step* steps = chunks[stage];
    const int count = min(end - copied, int64_t{kChunk});
    for (int i = own; i < count; i += kRows) {
      const int64_t key = ((copied + i) * args.key_heads + key_head) * args.key_width;
      const int64_t gate = gate_at(copied + i);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const int at = layout(kLength).at(p);
        const bool valid = at < args.key_width;
        cp_async<4 * kPack>(steps[i].query + at, args.q + key + at, valid);
        cp_async<4 * kPack>(steps[i].key + at, args.k + key + at, valid);
        if constexpr (kDecayPerFeature)
          cp_async<4 * kPack>(steps[i].decays + at, args.gamma + gate * args.key_width + at, valid);
      }
      if (lane == 0) cp_async<4>(&steps[i].beta, args.beta + gate);
      if (lane == 1 && !kDecayPerFeature) cp_async<4>(steps[i].decays, args.gamma + gate);
      if (lane == 2 && args.mask != nullptr) cp_async<4>(&steps[i].counts, args.mask + copied + i);
    }
    for (int i = lane; i < count; i += kLanes)
      cp_async<4>(steps[i].values + own, args.v + gate_at(copied + i) * args.width + feature,
                  exists);
    copied += kChunk;
  };

  const int64_t state_at = (gate_at(batch) * args.width + feature) * args.key_width;
  const int length = exists ? args.key_width : 0;
  await_inputs();
  Multistage<2> pipeline;
  pipeline.prime(copy);
  auto state = load(args.state + state_at, length);
  const auto dot_state = [&](const auto& other) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i % 4] += state[i] * other[i];
    return warp_sum<kLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  };
  const auto take = [&](const Step& step) {
    const auto key = load(step.key, kLength), query = load(step.query, kLength);
    const auto decays = load(step.decays, kDecayPerFeature ? kLength : 0);
    state = make_pack<kCount>(
        [&](int i) { return state[i] * (kDecayPerFeature ? decays[i] : step.decays[0]); });
    const float correction = (step.values[own] - dot_state(key)) * step.beta;
    state = make_pack<kCount>([&](int i) { return state[i] + key[i] * correction; });
    return dot_state(query);
  };

  for (int64_t first = begin; first < end; first += kChunk) {
    const Step* steps = chunks[pipeline.take()];
    __syncthreads();
    pipeline.fill(copy);
    const int count = min(end - first, int64_t{kChunk});
    float* out = args.out + gate_at(first) * args.width + feature;
    const auto put = [&](int i, float result) {
      if (lane == 0 && exists) out[i * args.heads.divisor * args.width] = result;
    };
    const bool counts = args.mask == nullptr || threadIdx.x % kWarp >= count ||
                        steps[threadIdx.x % kWarp].counts != 0;
    const unsigned counted = __ballot_sync(kAllLanes, counts);
    if (counted == kAllLanes && count == kChunk) {
      // With no branch between steps, one's loads and last sum overlap its neighbours' work.
#pragma unroll 4
      for (int i = 0; i < kChunk; ++i) put(i, take(steps[i]));
    } else {
#pragma unroll 1
      for (int i = 0; i < count; ++i) put(i, (counted >> i & 1) != 0 ? take(steps[i]) : 0);
    }
  }
  store_packs<kPack, kPacks>(args.last_state + state_at, layout(length),
                             [&](int i) { return state[i]; });
}

}  // namespace brazen::cuda
