// Loops over a stretch of a row, for softmax and logsumexp.

#include "cpu/reduce/combine.h"
#include "cpu/simd/vec.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

constexpr float kLowest = -__builtin_inff();

template <class T>
BRAZEN_INLINE float peak_of(const T* x, int64_t count) {
  // With the running peak as the second operand, a NaN is passed over.
  F32 even = splat(kLowest);
  F32 odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = max(widen(x + i), even);
    odd = max(widen(x + i + kLanes), odd);
  }
  for (; i < count; i += kLanes) {
    even = max(widen_first(x + i, count - i < kLanes ? count - i : kLanes, kLowest), even);
  }
  return max_lanes(max(even, odd));
}

/// Sums exp(x - shift), and hands each vector of terms to `keep`.
template <class T, class Keep>
BRAZEN_INLINE float sum_exponentials(const T* x, int64_t count, float shift, Keep keep) {
  F32 total{};
  const auto add = [&](int64_t at, F32 values) {
    const F32 terms = exp(values - shift);
    keep(at, terms);
    total += terms;
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    // The next stretch usually follows, and its first pass does too little to hide a cache miss.
    __builtin_prefetch(x + count + i);
    add(i, widen(x + i));
  }
  if (i < count) add(i, widen_first(x + i, count - i, kLowest));
  return sum_lanes(total);
}

template <class T>
Exponentials measure(const void* values, int64_t count) {
  const T* x = static_cast<const T*>(values);
  const float peak = peak_of(x, count);
  return {peak, sum_exponentials(x, count, shift_for(peak), [](int64_t, F32) {})};
}

template <class T>
void weigh(void* out, const void* values, int64_t count, float shift, float scale) {
  const T* x = static_cast<const T*>(values);
  T* y = static_cast<T*>(out);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) narrow(y + i, exp(widen(x + i) - shift) * scale);
  if (i < count) narrow_first(y + i, count - i, exp(widen_first(x + i, count - i) - shift) * scale);
}

template <class T>
void softmax(void* out, const void* values, int64_t count) {
  const T* x = static_cast<const T*>(values);
  T* y = static_cast<T*>(out);
  alignas(64) float terms[kSoftmaxStretch];
  const float scale = 1 / sum_exponentials(x, count, peak_of(x, count), [&](int64_t at, F32 term) {
                        __builtin_prefetch(y + at, 1);
                        store(terms + at, term);
                      });
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) narrow(y + i, load<F32>(terms + i) * scale);
  if (i < count) narrow_first(y + i, count - i, load<F32>(terms + i) * scale);
}

constexpr ByDtype<SoftmaxLoops> make_loops() {
  ByDtype<SoftmaxLoops> loops;
  TypeList<float, float16_t, bfloat16_t>::each(
      [&]<class T>() { loops[dtype_of<T>] = {measure<T>, weigh<T>, softmax<T>}; });
  return loops;
}

constexpr ByDtype<SoftmaxLoops> kLoops = make_loops();

}  // namespace

const ByDtype<SoftmaxLoops>& softmax_loops() { return kLoops; }

}  // namespace brazen::cpu::BRAZEN_ISA
