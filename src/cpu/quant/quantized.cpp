// The kernels of the ops that read packed weights.

#include "core/ops/quantized.h"

#include <algorithm>

#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/pool.h"
#include "cpu/quant/products.h"
#include "quant/inputs.h"

namespace brazen::cpu {
namespace {

/// The inputs from `first` on.
Weights weights_from(const Task& task, int first) {
  const int inputs[] = {first, first + 1, first + 2};
  return {quant::format_of(task), task, inputs};
}

/// Rows are decoded a vector's worth at a time, so tasks take a multiple of the widest.
int64_t rows_to_decode(int64_t columns) { return round_up(grain_for(columns), 16); }

void dequantize_kernel(Task& task) {
  const Weights w = weights_from(task, 0);
  const int64_t rows = w.rows(), columns = w.columns();
  const Tensor& out = task.allocate();
  parallel_for(w.count() * rows, rows_to_decode(columns), [&](int64_t row, int64_t end) {
    while (row < end) {
      const int64_t count = std::min(end - row, rows - row % rows);
      dequantizer().decode(w.matrix(row / rows),
                           {nullptr, row % rows, count, 0, columns,
                            out.data + row * columns * out.itemsize(), columns, out.dtype, true});
      row += count;
    }
  });
}

void embedding_kernel(Task& task) {
  constexpr std::string_view kName = "quantized_embedding";
  const Weights w = weights_from(task, 1);
  // An unsigned id that does not fit comes out negative.
  const Tensor ids = converted(task.input(0), int64);
  const int64_t columns = w.columns();
  const Tensor& out = task.allocate();
  const PackedMatrix table = w.matrix(0);
  const int64_t lowest = is_unsigned(task.input(0).dtype) ? 0 : -table.rows;
  const int64_t row_bytes = columns * out.itemsize();
  const Scratch<int64_t> rows(ids.size());
  for (int64_t i = 0; i < ids.size(); ++i) {
    const int64_t id = ids.as<int64_t>()[i];
    if (id < lowest || id >= table.rows) {
      fail<std::out_of_range>(kName, "Id ", id, " is out of range for the ", table.rows, " rows.");
    }
    rows[i] = id < 0 ? id + table.rows : id;
  }
  parallel_for(ids.size(), rows_to_decode(columns), [&](int64_t first, int64_t end) {
    dequantizer().decode(table, {rows.data(), first, end - first, 0, columns,
                                 out.data + first * row_bytes, columns, out.dtype, true});
  });
}

void matmul_kernel(Task& task) {
  const Target target{weights_from(task, 1), task.allocate()};
  multiply(task.input(0), {&target, 1}, task.params<op::QuantizedMatmulParams>());
}

void gather_kernel(Task& task) {
  const Target target{weights_from(task, 3), task.allocate()};
  multiply_gathered(task.input(0), {&target, 1}, task.params<op::QuantizedMatmulParams>(),
                    &task.input(1), task.input(2));
}

const RegisterKernel kDequantize(op::kDequantize, DeviceType::cpu, dequantize_kernel);
const RegisterKernel kEmbedding(op::kQuantizedEmbedding, DeviceType::cpu, embedding_kernel);
const RegisterKernel kMatmul(op::kQuantizedMatmul, DeviceType::cpu, matmul_kernel);
const RegisterKernel kGather(op::kGatherQMM, DeviceType::cpu, gather_kernel);

}  // namespace
}  // namespace brazen::cpu
