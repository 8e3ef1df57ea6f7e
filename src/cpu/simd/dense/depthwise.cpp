// Depthwise convolution, with a channel in each lane.

#include "cpu/dense/conv_kernels.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// With the stride known, the compiler turns the inner loops into shuffles.
template <int kTaps, class T>
void spread_taps(const T* weights, int64_t channels, float* out) {
  constexpr int64_t kBlock = 64;
  alignas(64) float wide[kBlock * kTaps] = {};
  alignas(64) float rows[kTaps][kBlock];
  for (int64_t first = 0; first < channels; first += kBlock) {
    const int64_t count = least(channels - first, kBlock);
    convert_row(weights + first * kTaps, wide, count * kTaps);
    for (int64_t channel = 0; channel < kBlock; ++channel) {
      for (int tap = 0; tap < kTaps; ++tap) rows[tap][channel] = wide[channel * kTaps + tap];
    }
    for (int tap = 0; tap < kTaps; ++tap)
      convert_row(rows[tap], out + tap * channels + first, count);
  }
}

void spread(Dtype dtype, const void* weights, int64_t channels, int64_t taps, float* out) {
  visit_float(dtype, [&]<class T>() {
    visit_count<1, DepthwiseKernels::kMaxSpreadTaps>(taps, [&]<int kTaps>() {
      spread_taps<kTaps>(static_cast<const T*>(weights), channels, out);
    });
  });
}

template <class T>
void sum_taps_of(const T* x, const float* weights, const Tap* taps, int64_t count, int64_t channels,
                 T* out) {
  // Enough independent sums to hide a multiply-add's latency.
  constexpr int64_t kSums = 4;
  int64_t at = 0;
  for (; at + kSums * kLanes <= channels; at += kSums * kLanes) {
    F32 sums[kSums] = {};
    for (const Tap* tap = taps; tap != taps + count; ++tap) {
      BRAZEN_UNROLL
      for (int64_t i = 0; i < kSums; ++i) {
        const int64_t channel = at + i * kLanes;
        sums[i] =
            fma(widen(x + (tap->input + channel)), widen(weights + tap->weight + channel), sums[i]);
      }
    }
    BRAZEN_UNROLL
    for (int64_t i = 0; i < kSums; ++i) narrow(out + at + i * kLanes, sums[i]);
  }
  for_each_vector(channels - at, [&](auto cursor) BRAZEN_INLINE_LAMBDA {
    F32 sum{};
    for (const Tap* tap = taps; tap != taps + count; ++tap) {
      sum = fma(cursor.get(x + tap->input + at), cursor.get(weights + tap->weight + at), sum);
    }
    cursor.put(out + at, sum);
  });
}

void sum_taps(Dtype dtype, const void* x, const float* weights, const Tap* taps, int64_t count,
              int64_t channels, void* out) {
  visit_float(dtype, [&]<class T>() {
    sum_taps_of(static_cast<const T*>(x), weights, taps, count, channels, static_cast<T*>(out));
  });
}

}  // namespace

constinit const DepthwiseKernels depthwise_kernels{spread, sum_taps};

}  // namespace brazen::cpu::BRAZEN_ISA
