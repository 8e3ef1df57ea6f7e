#include "brazen/elementwise.h"
#include "brazen/linalg.h"
#include "brazen/matmul.h"
#include "brazen/random.h"
#include "brazen/shape.h"
#include "core/node.h"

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

  // The symmetric square root is unique, and exists for a singular covariance too.
  const auto [variances, axes] = linalg::eigh(astype(cov, float32));
  const array root = matmul(axes * expand_dims(sqrt(abs(variances)), -2), matrix_transpose(axes));
  const array draws = normal(rows, float32, std::nullopt, std::nullopt, key);
  return squeeze(matmul(draws, root), -2) + astype(mean, float32);
}

}  // namespace brazen::random
