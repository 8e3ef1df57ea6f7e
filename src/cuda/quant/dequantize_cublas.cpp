// The quantized product for the most tokens, where cuBLASLt's speed repays decoding to memory.

#include <algorithm>

#include "cuda/dense/blas.h"
#include "cuda/quant/gemm.h"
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

}  // namespace

bool supports_dequantize_cublas(const QuantizedProduct& p) {
  return !p.args.gathered && p.args.count == 1;
}

void launch_dequantize_cublas(const QuantizedProduct& p) {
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

}  // namespace brazen::cuda
