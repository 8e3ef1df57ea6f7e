#pragma once

// The short convolution over time before a recurrence. A thread has kPack channels for a run of
// kRun steps, and asks for all its inputs at once. Only the first run reads the old state, and it
// also writes the new one. So the two may be the same memory.

#include "cuda/kernels/recurrent/inputs.cuh"

namespace brazen::cuda {

/// If there are several runs, none is shorter than the state.
template <class T, int kTaps, int kPack, int kRun, bool kSilu>
__global__ __launch_bounds__(kCausalConvThreads) void causal_conv(
    const __grid_constant__ CausalConvArgs args) {
  constexpr int kPast = kTaps - 1;
  // If the compiler sees that `channel` is a multiple of kPack, it takes the stores apart.
  int64_t batch = thread_number() * kPack;
  const int64_t channel = args.channels.split(batch), channels = args.channels.divisor;
  const int64_t first = args.runs.split(batch) * kRun;
  const int64_t state_at = batch * kPast * channels + channel;
  await_inputs();
  if (batch >= args.batches) return;

  // The inputs from a step on. Steps before the first are the state's.
  const auto read = [&]<int kCount>(Packs<T, kPack, kCount> packs, int64_t start) {
    const int behind = min(max(-start, int64_t{0}), int64_t{kPast});
    const int count = min(args.steps - start, int64_t{kCount});
    const auto is_past = [&](int i) { return i < kPast && i < behind; };
    const T* past =
        static_cast<const T*>(args.first_state) + state_at + (kPast - behind) * channels;
    const T* x = args.x.at<T>(batch, start) + channel;
#pragma unroll
    for (int i = 0; i < kCount; ++i, past += channels, x += args.x.step_stride) {
      if (i < count) packs.load(i, is_past(i) ? past : x);
    }
    if (args.mask.data == nullptr) return packs;
    const uint8_t* mask = args.mask.at<uint8_t>(batch, start);
    auto counts = make_pack<kCount>([&](int i) -> uint32_t {
      return i < count && !is_past(i) ? mask[i * args.mask.step_stride] : 1;
    });
    pin(counts.items);  // A comparison beside each load would wait there.
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (counts[i] == 0) packs.words[i] = {};
    }
    return packs;
  };
  Packs<T, kPack, kTaps> weight_packs;
  weight_packs.load(static_cast<const T*>(args.weight) + channel * kTaps, 1,
                    PackLayout(0, kPack, kTaps * kPack));
  Packs<T, kPack, 1> bias = {};
  if (args.bias != nullptr) bias.load(0, static_cast<const T*>(args.bias) + channel);
  const int64_t length = args.lengths != nullptr ? args.lengths[batch] : args.steps;
  const auto inputs = read(Packs<T, kPack, kPast + kRun>{}, first - kPast);

  if constexpr (kPast > 0) {
    if (first == 0) {
      const int64_t end = min(max(length, int64_t{0}), args.steps);
      const auto kept = read(Packs<T, kPack, kPast>{}, end - kPast);
#pragma unroll
      for (int i = 0; i < kPast; ++i)
        store_pack(static_cast<T*>(args.last_state) + state_at + i * channels, kept[i]);
    }
  }
  const auto weights = weight_packs.widened();
  T* out = static_cast<T*>(args.out) + (batch * args.steps + first) * channels + channel;
#pragma unroll
  for (int t = 0; t < kRun; ++t) {
    const auto results = make_pack<kPack>([&](int c) {
      float sum = widen(bias[0][c]);
#pragma unroll
      for (int j = 0; j < kTaps; ++j) sum += weights[c * kTaps + j] * widen(inputs[t + j][c]);
      return kSilu ? __fdividef(sum, 1 + quick_exp2(-kLog2E * sum)) : sum;
    });
    if (first + t < args.steps) store_pack(out + t * channels, narrow_pack<T>(results));
  }
}

}  // namespace brazen::cuda
