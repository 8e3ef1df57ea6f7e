#include "cuda/dense/scaled_half.h"

#include <algorithm>

#include "cuda/dense/matrices.h"
#include "cuda/device/allocator.h"
#include "cuda/kernels/dense/scaled_half_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// By a T4's data sheet, the copies cost as much as the float units take for about this many rows.
constexpr int64_t kShortestSide = 64;
/// The most that the sums and the copy of b take at once, unless 256 columns need more.
constexpr int64_t kScratchBytes = int64_t{256} << 20;

/// The float16 copy of a matrix's rows.
struct ScaledCopy {
  explicit ScaledCopy(const Tensor& matrix)
      : original(row_major(matrix)),
        // Tensor cores need rows that start on 16 bytes.
        halves(empty({matrix.dim(0), round_up(matrix.dim(1), 8)}, float16)),
        scales(allocate(matrix.dim(0) * int64_t{sizeof(LineScale)})),
        lines{original.data, halves.data, reinterpret_cast<LineScale*>(scales.data()),
              matrix.dim(1), halves.dim(1)} {
    launch(kernel("dense/scaled_half.cuh", "scale_to_half"), {matrix.dim(0), kScaledHalfThreads},
           lines);
    halves = halves.view(matrix.shape, halves.strides);
  }

  Tensor original, halves;
  Buffer scales;
  ScaledLines lines;
};

/// Columns [first, first + count) of the only matrix in a tensor.
Tensor columns_of(const Tensor& tensor, int64_t first, int64_t count) {
  return tensor.view({tensor.dim(-2), count}, dims(tensor.strides, -2), first * tensor.stride(-1));
}

}  // namespace

bool try_scaled_half(const Tensor& a, const Tensor& b, const Tensor& out,
                     const Epilogue& epilogue) {
  const int64_t m = out.dim(-2), n = out.dim(-1), k = a.dim(-1);
  if (gpu().architecture >= 80 || a.dtype != bfloat16 || b.dtype != bfloat16 ||
      out.dtype != bfloat16 || out.size() != m * n || std::min({m, n, k}) < kShortestSide) {
    return false;
  }
  const ScaledCopy left(columns_of(a, 0, k));
  const int64_t width = round_up(ceil_div(n, ceil_div(4 * n * (m + k), kScratchBytes)), 256);
  for (int64_t first = 0; first < n; first += width) {
    const int64_t count = std::min(width, n - first);
    const ScaledCopy right(transposed(columns_of(b, first, count)));
    const Tensor sums = empty({m, count}, float32);
    multiply(left.halves, transposed(right.halves), sums);
    const Tensor addend =
        columns_of(epilogue.addend != nullptr ? *epilogue.addend : out, first, count);
    UnscaleArgs args{
        left.lines,        right.lines,
        sums.as<float>(),  sums.size(),
        divider_by(count), epilogue.adding(addend).arguments(columns_of(out, first, count))};
    if (epilogue.beta == 0) args.epilogue.addend = nullptr;
    launch(kernel("dense/scaled_half.cuh", "unscale_product"),
           {ceil_div(args.size, kScaledHalfThreads), kScaledHalfThreads}, args);
  }
  return true;
}

}  // namespace brazen::cuda
