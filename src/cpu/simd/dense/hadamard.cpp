#include "cpu/dense/hadamard.h"

#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// The butterflies between lanes. Lanes past a short row are zero, and leave it as it is.
template <int kWidth = 1>
BRAZEN_INLINE F32 mix_lanes(F32 value) {
  if constexpr (kWidth == kLanes) {
    return value;
  } else {
    const F32 signs = per_lane<F32>([](int i) { return i & kWidth ? -1.0F : 1.0F; });
    return mix_lanes<2 * kWidth>(fma(value, signs, swap_lanes<kWidth>(value)));
  }
}

template <class T>
void transform_row(const T* x, T* out, int64_t length, float scale, float* work) {
  if (length <= kLanes) return narrow_first(out, length, mix_lanes(widen_first(x, length)) * scale);
  for (int64_t at = 0; at < length; at += kLanes) store(work + at, mix_lanes(widen(x + at)));
  const auto stage = [&](int64_t width, auto* to, float factor) BRAZEN_INLINE_LAMBDA {
    for (int64_t block = 0; block < length; block += 2 * width) {
      for (int64_t at = block; at < block + width; at += kLanes) {
        const F32 low = widen(work + at);
        const F32 high = widen(work + at + width);
        narrow(to + at, (low + high) * factor);
        narrow(to + at + width, (low - high) * factor);
      }
    }
  };
  for (int64_t width = kLanes; width < length / 2; width *= 2) stage(width, work, 1);
  stage(length / 2, out, scale);
}

void transform(Dtype dtype, const void* x, void* out, int64_t length, float scale, float* work) {
  visit_float(dtype, [&]<class T>() {
    transform_row(static_cast<const T*>(x), static_cast<T*>(out), length, scale, work);
  });
}

}  // namespace

constinit const HadamardKernels hadamard_kernels{transform};

}  // namespace brazen::cpu::BRAZEN_ISA
