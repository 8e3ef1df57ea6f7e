// Brings a product's dtypes, strides and batch axes into a form that cuBLASLt takes.

#include "cuda/dense/blas.h"

#include <algorithm>

#include "core/ops/matmul.h"
#include "core/runtime/backend.h"
#include "cuda/dense/cublas_lt.h"
#include "cuda/dense/gemm.h"
#include "cuda/dense/matrices.h"
#include "cuda/dense/scaled_half.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The most matrices that every one of the library's kernels takes at once.
constexpr int64_t kMaxBatch = 65535;
/// Copying this many bytes takes about as long as one more call.
constexpr int64_t kBytesPerCall = int64_t{4} << 20;

/// They have the same batch axes. The addend is `out` if there is none.
struct Tensors {
  Tensor a, b, out, addend;
};

/// Matrices of a that meet the same b become one tall matrix, so that b is read once.
void merge_batch_into_rows(Tensors& x) {
  const int batch_axes = x.out.ndim() - 2;
  int kept = batch_axes;
  while (kept > 0 && (x.out.dim(kept - 1) == 1 || x.b.stride(kept - 1) == 0)) --kept;
  if (kept == batch_axes) return;
  const auto merged = [kept](const Tensor& tensor) -> std::optional<Tensor> {
    Shape shape = dims(tensor.shape, 0, kept);
    shape.push_back(product(dims(tensor.shape, kept, -1)));
    shape.push_back(tensor.dim(-1));
    const auto strides = reshape_strides(tensor.shape, tensor.strides, shape);
    return strides ? std::optional(tensor.view(shape, *strides)) : std::nullopt;
  };
  std::optional<Tensor> a = merged(x.a), out = merged(x.out), addend = merged(x.addend);
  if (!out || !addend) return;
  // Matrices that are tall already do not repay a copy.
  if (!a && x.a.dim(-2) < 256 && x.a.dim(-2) <= x.b.dim(-1)) a = merged(row_major(x.a));
  if (!a) return;
  x = {*a,
       x.b.view(join(dims(x.b.shape, 0, kept), dims(x.b.shape, -2)),
                join(dims(x.b.strides, 0, kept), dims(x.b.strides, -2))),
       *out, *addend};
}

/// Describes the last two axes, if the library can read them where they are.
std::optional<BlasMatrices> matrices_of(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (tensor.dim(axis) > 1 && tensor.stride(axis) < 0) return std::nullopt;
  }
  for (const int dense : {-1, -2}) {
    const int other = -3 - dense;
    const int64_t leading = tensor.dim(other) > 1 ? tensor.stride(other) : tensor.dim(dense);
    if (is_dense_along(tensor, dense) && leading >= tensor.dim(dense) && leading <= INT32_MAX) {
      return BlasMatrices{tensor.data, leading, 0, dense == -2};
    }
  }
  return std::nullopt;
}

bool is_bias(const Tensor& addend, double beta) {
  for (int axis = 0; axis + 1 < addend.ndim(); ++axis) {
    if (addend.dim(axis) > 1 && addend.stride(axis) != 0) return false;
  }
  return beta == 1 && (is_half(addend.dtype) || addend.dtype == float32) && addend.dim(-1) > 1 &&
         has_aligned_rows(addend, 16);
}

/// The batch axes, merged where the operands allow, with the longest last.
struct Batch {
  explicit Batch(const Tensors& x)
      : shape(dims(x.out.shape, 0, -2)),
        strides{dims(x.a.strides, 0, -2), dims(x.b.strides, 0, -2), dims(x.out.strides, 0, -2),
                dims(x.addend.strides, 0, -2)} {
    collapse(shape, strides);
    const auto longest = std::ranges::max_element(shape) - shape.begin();
    std::swap(shape[longest], shape.back());
    for (Strides& each : strides) std::swap(each[longest], each.back());
  }
  int64_t calls() const { return product(shape) / shape.back(); }

  Shape shape;
  Strides strides[4];
};

/// Calls the library for each run of evenly spaced matrices.
void run_batches(const Tensors& x, const Batch& batch, const BlasProduct& first,
                 const Epilogue& epilogue) {
  const Tensor* const tensors[] = {&x.a, &x.b, &x.out, &x.addend};
  const int64_t run = batch.shape.back();
  for (int64_t done = 0, total = product(batch.shape); done < total;) {
    BlasProduct part = first;
    part.count = std::min(kMaxBatch, run - done % run);
    BlasMatrices* const matrices[] = {&part.a, &part.b, &part.out, &part.addend};
    const auto offset = [&](int i) { return offset_of(done, batch.shape, batch.strides[i]); };
    for (int i = 0; i < 4 && matrices[i]->data != nullptr; ++i) {
      matrices[i]->data += offset(i) * tensors[i]->itemsize();
      matrices[i]->batch_stride = part.count > 1 ? batch.strides[i].back() : 0;
    }
    if (!run_in_library(part)) {
      const auto view = [&](int i) {
        return tensors[i]->view(join({part.count}, dims(tensors[i]->shape, -2)),
                                join({batch.strides[i].back()}, dims(tensors[i]->strides, -2)),
                                offset(i));
      };
      const Tensor addend = view(3);
      multiply_in_tiles(view(0), view(1), view(2), epilogue.adding(addend), simt_tile_for(x.out));
    }
    done += part.count;
  }
}

/// For operands of one dtype, and an output of that dtype or float32.
void multiply_in_library(Tensors x, const Epilogue& epilogue) {
  for (Tensor* operand : {&x.a, &x.b}) {
    if (!matrices_of(*operand)) *operand = packed(*operand, operand->dtype);
  }
  std::optional<BlasMatrices> addend = BlasMatrices{};
  if (epilogue.addend != nullptr) {
    addend = is_bias(x.addend, epilogue.beta) ? BlasMatrices{x.addend.data} : matrices_of(x.addend);
    // In place, some of the library's kernels round the product to a half type before they add.
    const bool may_be_in_place = !is_half(x.out.dtype);
    if (!addend || addend->transposed || (x.addend.data == x.out.data && !may_be_in_place)) {
      const Tensor spread = may_be_in_place ? x.out : empty(x.out.shape, x.out.dtype);
      copy(x.addend, spread);
      x.addend = spread;
      addend = matrices_of(spread);
    }
  }
  Batch batch(x);
  if (batch.calls() > 2 && x.a.nbytes() + x.b.nbytes() < batch.calls() * kBytesPerCall) {
    for (Tensor* operand : {&x.a, &x.b}) {
      if (!has_even_batch(*operand)) *operand = row_major(*operand);
    }
    batch = Batch(x);
  }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): they were copied if they had no such form
  run_batches(
      x, batch,
      {1, x.out.dim(-2), x.out.dim(-1), x.a.dim(-1), x.a.dtype, x.out.dtype, *matrices_of(x.a),
       *matrices_of(x.b), *matrices_of(x.out), *addend, epilogue.alpha, epilogue.beta},
      epilogue);
  // NOLINTEND(bugprone-unchecked-optional-access)
}

/// Whether our own kernel is the only one that can do it, or saves a wide copy that would cost more
/// than the product does, as it would for a low-rank adapter.
bool suits_tiles(const Tensors& x) {
  const int64_t m = x.out.dim(-2), n = x.out.dim(-1), k = x.a.dim(-1);
  if (k == 0 || std::max({m, n, k, m > 1 ? x.out.stride(-2) : 0}) > INT32_MAX) return true;
  if (x.a.dtype != x.b.dtype && (x.a.dtype == float32 ? m : n) <= kNarrow) return true;
  return x.a.dtype == float32 && is_half(x.out.dtype) && k <= kNarrow;
}

/// Goes through a float32 result, so that it is still rounded once.
void multiply_in_float32(const Tensors& x, const Epilogue& epilogue) {
  const Tensor wide = empty(x.out.shape, float32);
  if (epilogue.addend != nullptr) convert(x.addend, wide);
  multiply(x.a, x.b, wide, epilogue.adding(wide));
  convert(wide, x.out);
}

void matmul_kernel(Task& task) {
  const auto params = task.params<op::MatmulParams>();
  const Tensor& a = task.input(0);
  const Tensor& b = task.input(1);
  const Tensor* addend = task.input_count() > 2 ? &task.input(2) : nullptr;
  multiply(a, b, task.allocate(), {params.alpha, addend, params.beta});
}

const RegisterKernel kMatmul(op::kMatmul, DeviceType::gpu, matmul_kernel);

}  // namespace

EpilogueArgs Epilogue::arguments(const Tensor& out) const {
  EpilogueArgs args{out.data, out.dim(-2), out.dim(-1), out.stride(-2), nullptr, {}, alpha, beta};
  if (addend != nullptr) {
    args.addend = addend->data;
    std::ranges::copy(dims(addend->strides, -2), args.addend_strides);
  }
  return args;
}

void multiply(const Tensor& a, const Tensor& b, const Tensor& out, const Epilogue& epilogue) {
  if (out.size() == 0) return;
  Tensors x{with_batch_of(out, a), with_batch_of(out, b), out,
            epilogue.addend != nullptr ? epilogue.addend->broadcast_to(out.shape) : out};
  if (x.addend.dtype != out.dtype) return multiply_in_float32(x, epilogue);
  if (a.dim(-1) > 0) merge_batch_into_rows(x);
  if (try_gemv(x.a, x.b, x.out, epilogue.adding(x.addend))) return;
  if (suits_tiles(x)) {
    return multiply_in_tiles(x.a, x.b, x.out, epilogue.adding(x.addend), simt_tile_for(x.out));
  }
  if (try_scaled_half(x.a, x.b, x.out, epilogue.adding(x.addend))) return;
  for (Tensor* operand : {&x.a, &x.b}) {
    if (a.dtype != b.dtype && operand->dtype != float32) *operand = packed(*operand, float32);
  }
  if (out.dtype != float32 && out.dtype != x.a.dtype) return multiply_in_float32(x, epilogue);
  multiply_in_library(std::move(x), epilogue);
}

}  // namespace brazen::cuda
