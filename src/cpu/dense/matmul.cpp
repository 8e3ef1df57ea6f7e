// The kernels that run the dense product over batches, chosen matrices and segments.

#include "core/ops/matmul.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/integers.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/dense/gemm.h"

namespace brazen::cpu {
namespace {

/// The multiply-adds of a product, counting a matrix that is read for few rows as eight rows'
/// worth.
int64_t work_of(int64_t m, int64_t n, int64_t k) {
  return static_cast<int64_t>(std::min(1e18, static_cast<double>(m + 8) * n * k));
}

/// Merges the rows of a tensor with the `axes` batch axes before them, copying it if it must.
Tensor with_batch_in_rows(const Tensor& tensor, int axes) {
  const int kept = tensor.ndim() - 2 - axes;
  const Shape shape =
      join(dims(tensor.shape, 0, kept), {product(dims(tensor.shape, kept, -1)), tensor.dim(-1)});
  if (const auto strides = reshape_strides(tensor.shape, tensor.strides, shape)) {
    return tensor.view(shape, *strides);
  }
  return row_major(tensor).view(shape, row_major_strides(shape));
}

void matmul_kernel(Task& task) {
  const auto params = task.params<op::MatmulParams>();
  const bool adds = task.input_count() > 2;
  if (task.output().ndim() == 2) {
    const Tensor &a = task.input(0), &out = task.allocate();
    return gemm({out.dim(0), out.dim(1), a.dim(1), Matrix::of(a), Matrix::of(task.input(1)),
                 Matrix::of(out), static_cast<float>(params.alpha),
                 adds ? Matrix::of(task.input(2).broadcast_to(out.shape)) : Matrix{},
                 static_cast<float>(params.beta)});
  }
  Tensor out = task.allocate();
  const Shape batch = dims(out.shape, 0, -2);
  Tensor a = task.input(0).broadcast_to(join(batch, dims(task.input(0).shape, -2)));
  const Tensor b = task.input(1).broadcast_to(join(batch, dims(task.input(1).shape, -2)));
  Tensor addend = adds ? task.input(2).broadcast_to(out.shape) : out;

  // Matrices of a that meet the same b become one tall matrix, so that b is read once.
  int axes = static_cast<int>(batch.size());
  while (axes > 0 && (batch[axes - 1] == 1 || b.strides[axes - 1] == 0) && a.dim(-1) > 0) --axes;
  // Merging can take a copy, which matrices that are tall already do not repay.
  constexpr int64_t kTall = 256;
  if (a.dim(-2) >= kTall && !a.is_row_major()) axes = static_cast<int>(batch.size());
  if (const int shared = static_cast<int>(batch.size()) - axes; shared > 0) {
    a = with_batch_in_rows(a, shared);
    out = with_batch_in_rows(out, shared);
    if (adds) addend = with_batch_in_rows(addend, shared);
  }

  const Shape outer = dims(batch, 0, axes);
  const int64_t m = out.dim(-2);
  const int64_t n = out.dim(-1);
  const int64_t k = a.dim(-1);
  for_each_gemm(product(outer), work_of(m, n, k), [&](int64_t index, GemmRunner run) {
    const auto matrix = [&](const Tensor& tensor) {
      return Matrix::of(tensor, offset_of(index, outer, tensor.strides));
    };
    run({m, n, k, matrix(a), matrix(b), matrix(out), static_cast<float>(params.alpha),
         adds ? matrix(addend) : Matrix{}, static_cast<float>(params.beta)});
  });
}

/// One matrix of the output, and the two that it is the product of.
struct Pair {
  int64_t out, left, right;
};

/// Computes pairs that share their right-hand matrix as one product. `a` is row-major.
void multiply_pairs(std::span<const Pair> pairs, const Tensor& a, const Tensor& b,
                    const Tensor& out, GemmRunner run) {
  const auto count = static_cast<int64_t>(pairs.size());
  const int64_t m = a.dim(1);
  const int64_t k = a.dim(2);
  const int64_t n = b.dim(2);
  const auto consecutive = [&](int64_t Pair::* field) {
    for (int64_t i = 1; i < count; ++i) {
      if (pairs[i].*field != pairs[0].*field + i) return false;
    }
    return true;
  };

  Tensor rows = a.view({count * m, k}, {k, 1}, pairs[0].left * m * k);
  if (k > 0 && !consecutive(&Pair::left)) {
    rows = Tensor::empty(rows.shape, a.dtype);
    const int64_t bytes = m * k * a.itemsize();
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(rows.data + i * bytes, a.data + pairs[i].left * bytes, bytes);
    }
  }
  const bool in_place = consecutive(&Pair::out);
  const Tensor results = in_place ? out.view({count * m, n}, {n, 1}, pairs[0].out * m * n)
                                  : Tensor::empty({count * m, n}, out.dtype);
  run({count * m, n, k, Matrix::of(rows), Matrix::of(b, pairs[0].right * b.stride(0)),
       Matrix::of(results)});
  const int64_t bytes = m * n * out.itemsize();
  for (int64_t i = 0; i < count && !in_place; ++i) {
    std::memcpy(out.data + pairs[i].out * bytes, results.data + i * bytes, bytes);
  }
}

void gather_mm_kernel(Task& task) {
  const Tensor a = row_major(task.input(0));
  const Tensor& b = task.input(1);
  const Tensor& out = task.allocate();
  const Shape batch = dims(out.shape, 0, -2);
  const Tensor lefts = task.input(2).broadcast_to(batch);
  const Tensor rights = task.input(3).broadcast_to(batch);
  const int64_t bytes = out.dim(-2) * out.dim(-1) * out.itemsize();

  std::vector<Pair> pairs;
  for (int64_t i = 0, count = product(batch); i < count; ++i) {
    const Pair pair{i, index_at(lefts, i, a.dim(0)), index_at(rights, i, b.dim(0))};
    if (pair.left >= 0 && pair.right >= 0) {
      pairs.push_back(pair);
    } else {
      std::memset(out.data + i * bytes, 0, bytes);
    }
  }
  if (pairs.empty()) return;
  std::ranges::stable_sort(pairs, {}, &Pair::right);

  // With this many rows, reading the right-hand matrix again costs little, and the copies stay
  // small.
  constexpr int64_t kMaxRows = 512;
  const auto most = static_cast<size_t>(ceil_div(kMaxRows, a.dim(1)));
  std::vector<std::span<const Pair>> groups;
  for (size_t begin = 0, end = 0; begin < pairs.size(); begin = end) {
    while (end < std::min(pairs.size(), begin + most) && pairs[end].right == pairs[begin].right) {
      ++end;
    }
    groups.emplace_back(&pairs[begin], end - begin);
  }
  const int64_t rows = a.dim(1) * static_cast<int64_t>(pairs.size() / groups.size());
  for_each_gemm(std::ssize(groups), work_of(rows, b.dim(2), b.dim(1)),
                [&](int64_t i, GemmRunner run) { multiply_pairs(groups[i], a, b, out, run); });
}

void segmented_mm_kernel(Task& task) {
  const Tensor& a = task.input(0);
  const Tensor& b = task.input(1);
  const Tensor& segments = task.input(2);
  const Tensor& out = task.allocate();
  const int64_t m = a.dim(0);
  const int64_t k = a.dim(1);
  const int64_t n = b.dim(1);
  const int64_t count = segments.size() / 2;
  for_each_gemm(count, work_of(m, n, k / count + 1), [&](int64_t i, GemmRunner run) {
    const int64_t begin = std::clamp<int64_t>(integer_at(segments, 2 * i), 0, k);
    const int64_t end = std::clamp(integer_at(segments, 2 * i + 1), begin, k);
    run({m, n, end - begin, Matrix::of(a).from(0, begin), Matrix::of(b).from(begin, 0),
         Matrix::of(out, i * m * n)});
  });
}

const RegisterKernel kMatmul(op::kMatmul, DeviceType::cpu, matmul_kernel);
const RegisterKernel kGatherMm(op::kGatherMm, DeviceType::cpu, gather_mm_kernel);
const RegisterKernel kSegmentedMm(op::kSegmentedMm, DeviceType::cpu, segmented_mm_kernel);

}  // namespace
}  // namespace brazen::cpu
