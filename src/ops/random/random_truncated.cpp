// truncated_normal, by inverting the distribution function.

#include <numbers>

#include "brazen/elementwise.h"
#include "brazen/random.h"
#include "core/graph/node.h"
#include "ops/random/random_parts.h"

namespace brazen::random {
namespace {

/// Beyond this, erf is too close to 1 to tell an interval's points apart.
constexpr double kTailStart = 2;

array through_erf(const array& low, const array& high, const array& fractions) {
  const Dtype dtype = fractions.dtype();
  const array root_two(std::numbers::sqrt2, dtype);
  const array start = erf(low / root_two);
  const array draws = (erf(high / root_two) - start) * fractions + start;
  const array limit(below_one(dtype), dtype);
  return root_two * erfinv(clip(draws, -limit, limit));
}

/// The density over the mass beyond `x`, for x of kTailStart or more. It is Laplace's continued
/// fraction x + 1 / (x + 2 / (x + ...)), whose remainder is close to a root of r = x + n / r.
array hazard(const array& x) {
  const int depth = x.dtype() == float64 ? 48 : 12;
  array rest = (x + sqrt(square(x) + (4 * depth + 2))) / 2;
  for (int n = depth; n > 0; --n) rest = x + n / rest;
  return rest;
}

/// For `low` of kTailStart or more. It works on the logarithm of the mass beyond a point, and on
/// the distance from `low`, so nothing underflows or cancels however far out the interval is.
array in_tail(const array& low, const array& high, const array& fractions) {
  const Dtype dtype = fractions.dtype();
  const array first_hazard = hazard(low);
  // -log(mass beyond low + t / mass beyond low). Its derivative is the hazard at low + t.
  const auto decay = [&](const array& t, const array& hazard_there) {
    return t * (low + t / 2) + log(hazard_there / first_hazard);
  };
  constexpr double kNoMassBeyond = 40;
  const array width = clip(high - low, array(0, dtype), array(kNoMassBeyond, dtype));
  const array share = minimum(fractions, array(below_one(dtype), dtype));
  const array target = -log1p(share * expm1(-decay(width, hazard(low + width))));

  // The hazard's slope is between 0.88 and 1. Taking it as 1 gives a start for Newton's method.
  array t = 2 * target / (first_hazard + sqrt(square(first_hazard) + 2 * target));
  for (int step = 0; step < (dtype == float64 ? 3 : 2); ++step) {
    const array slope = hazard(low + t);
    t = t - (decay(t, slope) - target) / slope;
  }
  return low + t;
}

}  // namespace

array truncated_normal(const array& lower, const array& upper, const std::optional<Shape>& shape,
                       Dtype dtype, const OptionalArray& key) {
  constexpr std::string_view kOp = "truncated_normal";
  require_floating(kOp, dtype);
  const Shape result = shape ? *shape : broadcast_shapes(kOp, lower.shape(), upper.shape());
  require_fit(kOp, "lower", lower, result);
  require_fit(kOp, "upper", upper, result);
  const Dtype working = working_dtype(dtype);
  const array low = astype(astype(lower, dtype), working);
  const array high = astype(astype(upper, dtype), working);
  const array fractions = uniform(result, working, key);

  array draws = through_erf(low, high, fractions);
  if (known_value(lower).value_or(INFINITY) > kTailStart ||
      known_value(upper).value_or(-INFINITY) < -kTailStart) {
    const array is_left = high < -kTailStart;
    const array is_tail = is_left || low > kTailStart;
    // Where the tail is not used, its values and derivatives must still be finite.
    const array near = where(is_tail, where(is_left, -high, low), array(kTailStart, working));
    const array far =
        in_tail(near, where(is_left, -low, high), where(is_left, 1 - fractions, fractions));
    draws = where(is_tail, where(is_left, -far, far), draws);
  }
  return astype(maximum(minimum(draws, high), low), dtype);
}

}  // namespace brazen::random
