// No CPU multiplies E4M3, so these are for exactness and not for speed.

#include "core/ops/fp8.h"

#include <algorithm>

#include "core/runtime/backend.h"
#include "core/scalar/math.h"
#include "cpu/copy.h"
#include "cpu/dense/gemm.h"
#include "cpu/pool.h"
#include "quant/fp8_scale.h"

namespace brazen::cpu {
namespace {

template <class T>
void quantize_rows(const Tensor& x, const Tensor& codes, const Tensor& scales) {
  const int64_t length = x.dim(-1);
  parallel_for(scales.size(), grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* values = x.as<T>() + row * length;
      uint8_t* bytes = codes.as<uint8_t>() + row * length;
      unsigned largest = 0;
      for (int64_t i = 0; i < length; ++i) {
        largest = std::max(largest, quant::magnitude_bits(static_cast<float>(values[i])));
      }
      const float scale = quant::fp8_scale(largest);
      scales.as<bfloat16_t>()[row] = static_cast<bfloat16_t>(scale);
      for (int64_t i = 0; i < length; ++i) {
        bytes[i] = static_cast<uint8_t>(scalar::encode_e4m3(static_cast<float>(values[i]) / scale));
      }
    }
  });
}

void quantize_fp8_kernel(Task& task) {
  const Tensor x = row_major(task.input(0));
  const auto run = x.dtype == float32   ? quantize_rows<float>
                   : x.dtype == float16 ? quantize_rows<float16_t>
                                        : quantize_rows<bfloat16_t>;
  run(x, task.allocate(0), task.allocate(1));
}

/// `context` is a row-major tensor of codes.
void read_codes(const void* context, int64_t row, int64_t rows, int64_t column, int64_t columns,
                float* destination, int64_t stride) {
  const auto& codes = *static_cast<const Tensor*>(context);
  for (int64_t i = 0; i < rows; ++i) {
    const uint8_t* first = codes.as<uint8_t>() + (row + i) * codes.dim(-1) + column;
    std::transform(first, first + columns, destination + i * stride,
                   [](uint8_t code) { return scalar::decode_e4m3(code); });
  }
}

void fp8_matmul_kernel(Task& task) {
  const Tensor a = row_major(task.input(0)), b = row_major(task.input(1));
  const Tensor& out = task.allocate();
  const BlockReader left{read_codes, &a}, right{read_codes, &b};
  const int64_t n = b.dim(0);
  gemm({out.size() / n, n, b.dim(1), Matrix::of(left), Matrix::of(right).transposed(),
        Matrix{out.data, out.dtype, n}});
}

const RegisterKernel kQuantizeFp8(op::kQuantizeFp8, DeviceType::cpu, quantize_fp8_kernel);
const RegisterKernel kFp8Matmul(op::kFp8Matmul, DeviceType::cpu, fp8_matmul_kernel);

}  // namespace
}  // namespace brazen::cpu
