// The kernels of op::kQuantizedMatmul and op::kGatherQMM.

#include <algorithm>

#include "core/ops/quantized.h"
#include "cuda/dense/blas.h"
#include "cuda/quant/tiers.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The most memory that decoded weights take at once, unless 256 columns of the output need more.
constexpr int64_t kDecodedBytes = int64_t{256} << 20;

/// The weights behind `count` columns of the output. Both numbers are whole groups.
Weights weights_of_columns(const QuantizedProduct& p, int64_t first, int64_t count) {
  Weights w = p.w;
  for (Tensor& part : w.arrays()) {
    Shape shape = {part.dim(-2), part.dim(-1)};
    const Strides strides = {part.stride(-2), 1};
    const int axis = p.transpose ? 0 : 1;
    const int64_t group = p.transpose ? 1 : w.format->group_size;
    const int64_t per_group = shape[axis] / (p.args.n / group);
    shape[axis] = count / group * per_group;
    part = part.view(shape, strides, first / group * per_group * strides[axis]);
  }
  return w;
}

/// For a single matrix of weights.
void multiply_decoded(const QuantizedProduct& p) {
  const int64_t m = p.args.m, n = p.args.n, k = p.args.k;
  const Tensor x = p.x.view({m, k}, {p.args.x_stride, 1});
  const int64_t width = round_up(ceil_div(n, ceil_div(n * k * x.itemsize(), kDecodedBytes)), 256);
  for (int64_t first = 0; first < n; first += width) {
    const int64_t count = std::min(width, n - first);
    const Tensor w = empty(p.transpose ? Shape{count, k} : Shape{k, count}, x.dtype);
    dequantize(weights_of_columns(p, first, count), w);
    multiply(x, p.transpose ? w.permuted({1, 0}) : w, p.out.view({m, count}, {n, 1}, first));
  }
}

template <bool kGathered>
void product_kernel(Task& task) {
  const QuantizedProduct product(task, kGathered);
  if (product.args.k == 0) return fill_with_zeros(product.out);
  const TierChoice choice = choose_tier(product);
  if (choice.tier == Tier::few_rows) return product.transpose ? matvec(product) : vecmat(product);
  if (choice.tier == Tier::strips) return multiply_strips(product);
  if (choice.tier == Tier::dense) return multiply_decoded(product);
  multiply_tiles(product, choice);
}

const RegisterKernel kMatmul(op::kQuantizedMatmul, DeviceType::gpu, product_kernel<false>);
const RegisterKernel kGather(op::kGatherQMM, DeviceType::gpu, product_kernel<true>);

}  // namespace
}  // namespace brazen::cuda
