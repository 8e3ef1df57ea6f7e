#include "ops/small_gradients.h"

#include <utility>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"

namespace brazen {
namespace {

// In a shorter row, all that vanishes adds up to less than half of the least normal value.
constexpr int64_t kLongRow = 1024;
constexpr float kLeastNormal = 0x1p-14F, kSubnormalStep = 0x1p-24F;
// 2^32 over the golden ratio, and over the plastic number. Their multiples spread evenly.
constexpr uint32_t kColumnStride = 0x9E3779B9, kRowStride = 0xC13FA9A9;

}  // namespace

bool needs_small_gradients(const array& input) {
  return input.dtype() == float16 && input.ndim() > 0 && input.shape().back() >= kLongRow;
}

array narrow_gradient(const array& gradient) {
  Shape column = gradient.shape();
  const int64_t length = std::exchange(column.back(), 1);
  const array rows = reshape(arange(gradient.size() / length, uint32), column);
  const array phase = rows * array(kRowStride) + arange(length, uint32) * array(kColumnStride);
  const array dither = astype(astype(phase, int32), float32) * (kSubnormalStep * 0x1p-32F);
  return astype(where(abs(gradient) < kLeastNormal, gradient + dither, gradient), float16);
}

}  // namespace brazen
