#include "brazen/elementwise.h"
#include "brazen/linalg.h"
#include "brazen/matmul.h"
#include "brazen/random.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/graph/node.h"

namespace brazen::random {

array multivariate_normal(const array& mean, const array& cov, const Shape& shape, Dtype dtype,
                          const OptionalArray& key) {
  constexpr std::string_view kOp = "multivariate_normal";
  if (dtype != float32) fail(kOp, "The dtype must be float32, not ", dtype, ".");
  if (mean.ndim() < 1 ||
      dims(cov.shape(), std::max(0, cov.ndim() - 2)) != Shape(2, mean.shape(-1))) {
    fail(kOp, "A mean of shape ", mean.shape(), " does not go with a covariance of shape ",
         cov.shape(), ".");
  }
  const Shape batch = broadcast_shapes(kOp, dims(mean.shape(), 0, -1), dims(cov.shape(), 0, -2));
  const Shape rows = join(broadcast_shapes(kOp, shape, batch), {1, mean.shape(-1)});

  // The symmetric square root is unique, and exists for a singular covariance too. In float32, it
  // would lose a variance that is small beside the others.
  const auto [variances, axes] = linalg::eigh(astype(cov, float64));
  // A negative variance gives NaN, unless the rounding of `cov` explains it.
  const double eps = finfo(is_half(cov.dtype()) ? cov.dtype() : float32).eps;
  const array slack = sum(abs(variances), -1, true) * std::sqrt(eps);
  const array deviations = sqrt(where(variances < -slack, variances, abs(variances)));
  const array root =
      astype(matmul(axes * expand_dims(deviations, -2), matrix_transpose(axes)), float32);
  const array draws = normal(rows, float32, std::nullopt, std::nullopt, key);
  return squeeze(matmul(draws, root), -2) + astype(mean, float32);
}

}  // namespace brazen::random
