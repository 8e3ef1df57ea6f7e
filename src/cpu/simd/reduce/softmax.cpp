// Loops over a stretch of a row, for softmax, logsumexp and sampling.

#include "cpu/reduce/combine.h"
#include "cpu/simd/base/math.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// Sums exp(x - shift), and hands each vector of terms to `keep`.
template <class T, class Keep>
BRAZEN_INLINE float sum_exponentials(const T* x, int64_t count, float shift, Keep keep) {
  F32 total{};
  for_each_vector(count, [&](auto at) BRAZEN_INLINE_LAMBDA {
    // The next stretch usually follows, and its first pass does too little to hide a cache miss.
    if (at.count == kLanes) __builtin_prefetch(x + count + at.at);
    const F32 terms = exp(at.get(x, -kInfinity) - shift);
    keep(at.at, terms);
    total += terms;
  });
  return sum_lanes(total);
}

template <class T>
Exponentials measure(const void* values, int64_t count) {
  const T* x = static_cast<const T*>(values);
  const float peak = largest_of(x, count);
  return {peak, sum_exponentials(x, count, shift_for(peak), [](int64_t, F32) {})};
}

template <class T>
void weigh(void* out, const void* values, int64_t count, float shift, float scale) {
  const T* x = static_cast<const T*>(values);
  T* y = static_cast<T*>(out);
  for_each_vector(count, [=](auto at) { at.put(y, exp(at.get(x) - shift) * scale); });
}

template <class T>
void softmax(void* out, const void* values, int64_t count) {
  const T* x = static_cast<const T*>(values);
  T* y = static_cast<T*>(out);
  alignas(64) float terms[kSoftmaxStretch];
  const float scale =
      1 / sum_exponentials(x, count, largest_of(x, count), [&](int64_t at, F32 term) {
        __builtin_prefetch(y + at, 1);
        store(terms + at, term);
      });
  for_each_vector(count, [&](auto at) { at.put(y, load<F32>(terms + at.at) * scale); });
}

float peak_of(const float* logits, int64_t count) { return largest_of(logits, count); }

double weigh_logits(float* weights, const float* logits, int64_t count, float peak) {
  constexpr int64_t kRun = 512;  // Short enough that its float32 sum loses next to nothing.
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    F32 sum{};
    for_each_vector(least(kRun, count - first), [&](auto at) BRAZEN_INLINE_LAMBDA {
      const F32 x = at.get(logits + first, __builtin_nanf(""));
      const F32 terms = x == peak ? splat(1) : exp(max(x - peak, splat(-kInfinity)));
      at.put(weights + first, terms);
      sum += terms;
    });
    total += sum_lanes(sum);
  }
  return total;
}

int64_t keep_logits(float* out, const float* logits, int64_t count, float floor) {
  U32 kept{};
  for_each_vector(count, [&](auto at) BRAZEN_INLINE_LAMBDA {
    const F32 x = at.get(logits, __builtin_nanf(""));
    at.put(out, x >= floor ? x : splat(-kInfinity));
    kept -= as<U32>(x >= floor);
  });
  return fold(kept, kAdd);
}

}  // namespace

constinit const SamplingLoops sampling_loops{peak_of, weigh_logits, keep_logits};

constinit const ByDtype<SoftmaxLoops> softmax_loops = [] {
  ByDtype<SoftmaxLoops> loops;
  TypeList<float, float16_t, bfloat16_t>::each(
      [&]<class T>() { loops[dtype_of<T>] = {measure<T>, weigh<T>, softmax<T>}; });
  return loops;
}();

}  // namespace brazen::cpu::BRAZEN_ISA
