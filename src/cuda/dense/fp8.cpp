#include "core/ops/fp8.h"

#include <algorithm>

#include "core/scalar/function.h"
#include "cuda/dense/blas.h"
#include "cuda/dense/cublas_lt.h"
#include "cuda/dense/matrices.h"
#include "cuda/elementwise.h"
#include "cuda/kernels/dense/fp8_args.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void quantize_fp8_kernel(Task& task) {
  const Tensor x = row_major(task.input(0), kFp8Pack * task.input(0).itemsize());
  const Tensor &codes = task.allocate(0), &scales = task.allocate(1);
  const int64_t threads = round_up(ceil_div(x.dim(-1), kFp8Pack * kFp8HeldPacks), kWarp);
  launch(kernel("dense/fp8.cuh", "quantize_fp8", x.dtype),
         {.grid = scales.size(),
          .block = std::min<int64_t>(threads, kFp8MaxThreads),
          .overlaps = true},
         QuantizeFp8Args{x.data, codes.as<uint8_t>(), scales.data, x.dim(-1)});
}

Tensor as_matrix(const Tensor& row_major) {
  const int64_t columns = row_major.dim(-1);
  return row_major.view({row_major.size() / columns, columns}, {columns, 1});
}

/// bfloat16 holds every E4M3 number.
Tensor decoded(const Tensor& codes) {
  Program program;
  program.code.push_back({static_cast<int64_t>(scalar::Function::from_fp8), float32, 1, {0}});
  program.code.push_back({static_cast<int64_t>(scalar::Function::astype), bfloat16, 1, {1}});
  Tensor values = empty(codes.shape, bfloat16);
  const Tensor *const inputs[] = {&codes}, *const outputs[] = {&values};
  run_program(program, inputs, outputs);
  return values;
}

bool try_tensor_cores(const Tensor& a, const Tensor& b, const Tensor& out) {
  const int64_t m = a.dim(0), n = b.dim(0), k = b.dim(1);
  return gpu().architecture >= 89 && n % op::kFp8Alignment == 0 &&
         std::max({m, n, k}) <= INT32_MAX &&
         run_in_library({1,
                         m,
                         n,
                         k,
                         uint8,
                         out.dtype,
                         {a.data, k},
                         {b.data, k, 0, true},
                         {out.data, n},
                         {},
                         1,
                         0});
}

void fp8_matmul_kernel(Task& task) {
  const Tensor a = as_matrix(row_major(task.input(0), op::kFp8Alignment));
  const Tensor b = row_major(task.input(1), op::kFp8Alignment);
  const Tensor out = as_matrix(task.allocate());
  if (try_tensor_cores(a, b, out)) return;
  multiply(decoded(a), transposed(decoded(b)), out);
}

const RegisterKernel kQuantizeFp8(op::kQuantizeFp8, DeviceType::gpu, quantize_fp8_kernel);
const RegisterKernel kFp8Matmul(op::kFp8Matmul, DeviceType::gpu, fp8_matmul_kernel);

}  // namespace
}  // namespace brazen::cuda
