// randint and permutation.

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/random.h"
#include "brazen/sort.h"
#include "core/graph/node.h"
#include "ops/random/random_parts.h"

namespace brazen::random {
namespace {

/// Whether float32 gives each integer of the range its share, to within about 1%. A seed's values
/// there are those of a uniform float, rounded down. `Real` is double or array.
template <class Real>
auto suits_float32(const Real& low, const Real& high) {
  constexpr float kLargest = 0x1p17F;
  const Real reach = (high - low) * 256;
  return low >= -kLargest && high <= kLargest && -low <= reach && high <= reach;
}

/// Uniform in [0, extent], as uint64: the whole part of (extent + 1) times a fraction of `words`
/// 32-bit words. The product is taken from its lowest word up.
array draw_up_to(const array& extent, uint32_t words, const Shape& shape, const array& key) {
  const array mask(UINT32_MAX, uint64);
  array carry(0, uint64);
  while (words-- > 0) {
    const array digit = astype(word(shape, key, words), uint64);
    const array lower = ((extent & mask) + 1) * digit + (carry & mask);
    carry = (extent >> 32) * digit + (carry >> 32) + (lower >> 32);
  }
  return carry;
}

}  // namespace

array randint(const array& low, const array& high, const Shape& shape, Dtype dtype,
              const OptionalArray& given_key) {
  constexpr std::string_view kOp = "randint";
  if (!is_integer(dtype) && dtype != bool_) {
    fail(kOp, "The dtype must be an integer or bool, not ", dtype, ".");
  }
  require_fit(kOp, "low", low, shape);
  require_fit(kOp, "high", high, shape);
  const int64_t least = dtype == bool_ ? 0 : iinfo(dtype).min;
  const uint64_t most = dtype == bool_ ? 1 : iinfo(dtype).max;
  const auto start = static_cast<double>(least);
  const double end = static_cast<double>(most) + 1;
  const std::optional<double> known_low = known_value(low), known_high = known_value(high);
  if (known_low.value_or(start) < start || known_high.value_or(end) > end) {
    fail(kOp, "The bounds ask for integers that ", dtype, " lacks: it has ", least, " to ", most,
         ".");
  }
  const array key = key_or_next(given_key);

  // Bounds that are not known yet are narrowed to the dtype's range.
  const Dtype wide = dtype == uint64 ? uint64 : int64;
  const auto unsigned_at_least = [&](const array& bound, int floor) {
    return astype(least < 0 ? bound : maximum(bound, scalar_like(floor, bound)), wide);
  };
  const array first = clip(unsigned_at_least(low, 0), array(least, wide), array(most, wide));
  const array last = clip(unsigned_at_least(high, 1) - 1, first, array(most, wide));
  const array real_low = maximum(astype(low, float32), array(start, float32));
  const array real_high = minimum(astype(high, float32), array(end, float32));

  const auto through_float32 = [&] {
    const array draws = (real_high - real_low) * uniform(shape, float32, key) + real_low;
    return clip(astype(floor(draws), wide), first, last);
  };
  const auto exactly = [&] {
    // With 32 bits to spare, no integer's share is off by more than 2^-32 of itself.
    const uint32_t words = size_of(dtype) == 8 ? 3 : 2;
    return first + astype(draw_up_to(astype(last - first, uint64), words, shape, key), wide);
  };
  if (known_low && known_high) {
    return astype(suits_float32(*known_low, *known_high) ? through_float32() : exactly(), dtype);
  }
  return astype(where(suits_float32(real_low, real_high), through_float32(), exactly()), dtype);
}

array permutation(int64_t x, const OptionalArray& given_key) {
  // Entries that draw the same word keep their order. Past this count, that begins to show.
  constexpr int64_t kFewTies = 1 << 20;
  if (x <= kFewTies) return argsort(bits({x}, 4, given_key));
  const array key = key_or_next(given_key);
  return argsort(astype(word({x}, key, 0), uint64) << 32 | astype(word({x}, key, 1), uint64));
}

array permutation(const array& x, int axis, const OptionalArray& key) {
  return take(x, permutation(x.shape(normalize_axis("permutation", axis, x.ndim())), key), axis);
}

}  // namespace brazen::random
