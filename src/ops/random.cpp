// The distributions. Which steps round to the result's dtype is part of what a seed means, so the
// order of operations here must not change.

#include "brazen/random.h"

#include <numbers>

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/node.h"

namespace brazen::random {
namespace {

/// The largest value below 1.
double below_one(Dtype dtype) { return 1 - finfo(dtype).eps / 2; }

void require_floating(std::string_view op, Dtype dtype) {
  if (!is_floating(dtype)) fail(op, "The dtype must be real floating point, not ", dtype, ".");
}

void require_fit(std::string_view op, std::string_view name, const array& a, const Shape& shape) {
  if (!broadcasts_to(a.shape(), shape)) {
    fail(op, "Cannot broadcast `", name, "`, of shape ", a.shape(), ", to shape ", shape, ".");
  }
}

/// Uniform in (-1, 1), as float32.
array signed_uniform(const Shape& shape, const OptionalArray& key) {
  const auto low = static_cast<float>(-below_one(float32));
  return uniform(shape, float32, key) * (1 - low) + low;
}

/// Normal with variance 1/2 in each real part.
array unscaled_normal(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  if (dtype != complex64) return astype(erfinv(signed_uniform(shape, key)), dtype);
  return squeeze(view(erfinv(signed_uniform(join(shape, {2}), key)), complex64), -1);
}

/// Draws from one distribution by inverting its CDF, which takes one random number for each draw.
array sample_by_cdf(const array& logits, const Shape& shape, const OptionalArray& key) {
  const array scores = astype(flatten(logits), float32);
  const array top = max(scores);
  // An infinite maximum would give NaN below; the entries that have it share all the weight.
  const array weights = where(scores == top, array(1.0F), exp(scores - top));
  // A sum that is not taken in order can rise, by rounding, at an entry that has no weight.
  const array cdf = cummax(where(weights > 0, cumsum(weights, 0), array(0.0F)), 0);
  const array picks = searchsorted(cdf, uniform(shape, float32, key) * take(cdf, -1), "right");
  return minimum(picks, array(scores.size() - 1, uint32));
}

/// Draws the entry whose logit is largest once Gumbel noise is added. `logits` broadcasts against
/// `shape` with its axis put in `from_end` places before the end.
array sample_by_noise(const array& logits, int from_end, Shape shape, const OptionalArray& key) {
  const int axis = -1 - from_end;
  shape.insert(shape.end() - from_end, logits.shape(axis));
  return argmax(gumbel(shape, float32, key) + logits, axis);
}

}  // namespace

array uniform(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  require_floating("uniform", dtype);
  if (dtype == float64) {
    const array words = squeeze(view(bits(join(shape, {2}), 4, key), uint64), -1);
    return astype(words >> 11, float64) * 0x1p-53;
  }
  const array fractions = astype(bits(shape, 4, key), float32) * 0x1p-32F;
  return minimum(astype(fractions, dtype), array(below_one(dtype), dtype));
}

array uniform(const array& low, const array& high, const Shape& shape, Dtype dtype,
              const OptionalArray& key) {
  require_fit("uniform", "low", low, shape);
  require_fit("uniform", "high", high, shape);
  const array fractions = uniform(shape, dtype, key);
  const array start = astype(low, dtype);
  return (astype(high, dtype) - start) * fractions + start;
}

array randint(const array& low, const array& high, const Shape& shape, Dtype dtype,
              const OptionalArray& key) {
  if (!is_integer(dtype) && dtype != bool_) {
    fail("randint", "The dtype must be an integer or bool, not ", dtype, ".");
  }
  require_fit("randint", "low", low, shape);
  require_fit("randint", "high", high, shape);
  const Dtype wide = dtype == uint64 ? uint64 : int64;
  const array first = astype(low, wide);
  const array end = maximum(astype(high, wide), first + 1);
  const array real_low = astype(low, float32);
  const array real_high = astype(high, float32);

  // Past 2^24, float32 skips integers, so a short range out there is drawn from zero and moved.
  constexpr float kExact = 0x1p24F;
  const array span = astype(astype(end - first, uint64), float32);
  const array is_moved = maximum(abs(real_low), abs(real_high)) > kExact && span <= kExact;
  const array draws = uniform(where(is_moved, array(0.0F), real_low),
                              where(is_moved, span, real_high), shape, float32, key);
  const array values = astype(floor(draws), wide) + where(is_moved, first, array(0, wide));
  return astype(clip(values, first, end - 1), dtype);
}

array normal(const Shape& shape, Dtype dtype, const OptionalArray& loc, const OptionalArray& scale,
             const OptionalArray& key) {
  if (!is_inexact(dtype)) fail("normal", "The dtype must be floating or complex, not ", dtype, ".");
  if (loc) require_fit("normal", "loc", *loc, shape);
  if (scale) require_fit("normal", "scale", *scale, shape);
  // The two parts of a complex value already have a variance of 1 between them.
  array factor(dtype == complex64 ? 1 : std::numbers::sqrt2, dtype);
  if (scale) factor = factor * astype(*scale, dtype);
  const array values = unscaled_normal(shape, dtype, key) * factor;
  return loc ? values + astype(*loc, dtype) : values;
}

array truncated_normal(const array& lower, const array& upper, const std::optional<Shape>& shape,
                       Dtype dtype, const OptionalArray& key) {
  constexpr std::string_view kOp = "truncated_normal";
  require_floating(kOp, dtype);
  const Shape result = shape ? *shape : broadcast_shapes(kOp, lower.shape(), upper.shape());
  require_fit(kOp, "lower", lower, result);
  require_fit(kOp, "upper", upper, result);
  const array root_two(std::numbers::sqrt2, dtype);
  const array low = astype(lower, dtype);
  const array high = astype(upper, dtype);
  const array draws = uniform(erf(low / root_two), erf(high / root_two), result, dtype, key);
  return maximum(minimum(root_two * erfinv(draws), high), low);
}

array gumbel(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  require_floating("gumbel", dtype);
  return -log(-log(uniform(shape, dtype, key)));
}

array laplace(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalArray& key) {
  require_floating("laplace", dtype);
  const array draws = signed_uniform(shape, key);
  return astype(sign(draws) * log1p(-abs(draws)), dtype) * scale + loc;
}

array bernoulli(const array& p, const std::optional<Shape>& shape, const OptionalArray& key) {
  if (!is_floating(p.dtype())) {
    fail("bernoulli", "The probability must be real floating point, not ", p.dtype(), ".");
  }
  if (shape) require_fit("bernoulli", "p", p, *shape);
  return uniform(shape ? *shape : p.shape(), float32, key) < p;
}

array categorical(const array& logits, int given_axis, const std::optional<Shape>& shape,
                  std::optional<int64_t> num_samples, const OptionalArray& key) {
  constexpr std::string_view kOp = "categorical";
  if (shape && num_samples) fail(kOp, "Give at most one of `shape` and `num_samples`.");
  const int axis = normalize_axis(kOp, given_axis, logits.ndim());
  if (logits.shape(axis) == 0) {
    fail(kOp, "Axis ", axis, " of logits with shape ", logits.shape(), " has nothing to draw.");
  }
  Shape others = logits.shape();
  others.erase(others.begin() + axis);
  if (shape && !broadcasts_to(others, *shape)) {
    fail(kOp, "Cannot broadcast distributions of shape ", others, " to shape ", *shape, ".");
  }
  const Shape result = num_samples ? join(others, {*num_samples}) : shape.value_or(others);

  if (product(others) == 1 && !result.empty()) return sample_by_cdf(logits, result, key);
  const array aligned = num_samples ? expand_dims(logits, -1) : logits;
  return sample_by_noise(aligned, aligned.ndim() - 1 - axis, result, key);
}

array permutation(int64_t x, const OptionalArray& key) { return argsort(bits({x}, 4, key)); }

array permutation(const array& x, int axis, const OptionalArray& key) {
  return take(x, permutation(x.shape(normalize_axis("permutation", axis, x.ndim())), key), axis);
}

}  // namespace brazen::random
