// The distributions of floats, and categorical. Which steps round to the result's dtype is part of
// what a seed means, so the order of operations here must not change.

#include "brazen/random.h"

#include <numbers>

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/graph/node.h"
#include "ops/random/random_parts.h"

namespace brazen::random {
namespace {

/// Uniform in (-1, 1). float64 has float32's values, with more digits.
array signed_uniform(const Shape& shape, Dtype dtype, const OptionalArray& given_key) {
  if (dtype != float64) {
    const auto low = static_cast<float>(-below_one(float32));
    return uniform(shape, float32, given_key) * (1 - low) + low;
  }
  const array key = key_or_next(given_key);
  const array fine = astype(word(shape, key, 1) >> 11 | 1, float64);
  return (astype(word(shape, key, 0), float64) + fine * 0x1p-21) * 0x1p-31 - 1;
}

/// Normal with variance 1/2 in each real part.
array unscaled_normal(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  if (dtype != complex64) return astype(erfinv(signed_uniform(shape, dtype, key)), dtype);
  return squeeze(view(erfinv(signed_uniform(join(shape, {2}), float32, key)), complex64), -1);
}

/// The logarithm of an exponential draw, which is minus a Gumbel one.
array log_exponential(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  // A draw of 0 stands for the middle of the first step, or its logarithm would be infinite.
  const array least(dtype == float64 ? 0x1p-54 : 0x1p-33, dtype);
  return log(-log(maximum(uniform(shape, dtype, key), least)));
}

/// The next value down from a finite one (Rump, Zimmermann, Boldo and Melquiond, 2009).
array predecessor(const array& x) {
  const finfo type(x.dtype());
  const array wide = astype(x, working_dtype(x.dtype()));
  const array step = abs(wide) * (type.eps / 2 * (1 + type.eps));
  const array least_step(type.smallest_normal * type.eps, wide.dtype());
  return astype(wide - maximum(step, least_step), x.dtype());
}

/// Draws from one distribution by inverting its CDF, which takes one random number for each draw.
array sample_by_cdf(const array& logits, const Shape& shape, const OptionalArray& key) {
  const array scores = astype(flatten(logits), working_dtype(logits.dtype()));
  const array top = max(scores);
  // An infinite maximum would give NaN below; the entries that have it share all the weight.
  const array weights = where(scores == top, array(1.0F), exp(astype(scores - top, float32)));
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
  // Large logits would swallow the noise. A NaN must not spread, or a masked entry could win.
  const array top = max(logits, axis, true);
  const array scores = astype(logits, working_dtype(logits.dtype())) -
                       where(isfinite(top), top, array(0, top.dtype()));
  return argmax(scores - log_exponential(shape, float32, key), axis);
}

}  // namespace

std::optional<double> known_value(const array& a) {
  const Node& node = *a.node();
  if (!node.is_available() || node.is_traced() || a.size() != 1 || a.dtype() == complex64) {
    return std::nullopt;
  }
  return a.item<double>();
}

void require_floating(std::string_view op, Dtype dtype) {
  if (!is_floating(dtype)) fail(op, "The dtype must be real floating point, not ", dtype, ".");
}

void require_fit(std::string_view op, std::string_view name, const array& a, const Shape& shape) {
  if (!broadcasts_to(a.shape(), shape)) {
    fail(op, "Cannot broadcast `", name, "`, of shape ", a.shape(), ", to shape ", shape, ".");
  }
}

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
  array fractions = uniform(shape, dtype, key);
  const array start = astype(low, dtype), end = astype(high, dtype);
  if (known_value(start) == 0 && known_value(end) == 1) return fractions;
  // A range that is wider than the largest value is drawn at half size.
  const array scale = where(isinf(end - start), array(2, dtype), array(1, dtype));
  const array base = start / scale;
  const array draws = ((end / scale - base) * fractions + base) * scale;
  // Rounding may reach `high`.
  const array top = maximum(predecessor(end), start);
  return minimum(draws, where(start < end && isfinite(end), top, array(INFINITY, dtype)));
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

array gumbel(const Shape& shape, Dtype dtype, const OptionalArray& key) {
  require_floating("gumbel", dtype);
  return astype(-log_exponential(shape, working_dtype(dtype), key), dtype);
}

array laplace(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalArray& key) {
  require_floating("laplace", dtype);
  const array draws = signed_uniform(shape, dtype, key);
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

}  // namespace brazen::random
