#include "core/ops/quantized.h"
#include "cuda/device/faults.h"
#include "cuda/kernels/quant/dequantize_args.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/weights.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Fills in all but the walk and the ids.
void decode_rows(const Weights& w, const Tensor& out, bool rounds_as_scales, DequantizeArgs& args) {
  if (out.size() == 0) return;
  args.w = w.first_matrix();
  args.out = out.data;
  args.rows = out.size() / w.columns();
  args.chunks = divider_by(ceil_div(w.columns(), kChunk));
  launch(
      kernel("quant/dequantize.cuh", "dequantize", w.decoder(), out.dtype,
             rounds_as_scales && w.format->has_biases()),
      {ceil_div(args.rows * args.chunks.divisor, kDequantizeThreads), kDequantizeThreads, 0, true},
      args);
}

bool walk_rows(const Weights& w, DequantizeArgs& args) {
  Strides strides[3];
  for (int i = 0; i < w.part_count; ++i) {
    strides[i] = dims(w.parts[i].strides, 0, -1);
    for (int64_t& stride : strides[i]) stride *= w.parts[i].itemsize();
  }
  return make_walk(dims(w.codes().shape, 0, -1), std::span(strides, w.part_count), args.walk,
                   args.steps);
}

void dequantize_kernel(Task& task) {
  const Weights w(task, 0);
  dequantize(w, task.allocate(), true);
}

void throw_bad_id() {
  fail<std::out_of_range>("quantized_embedding", "An id is out of range for the table's rows.");
}

void embedding_kernel(Task& task) {
  const Weights w(task, 1);
  Tensor ids = task.input(0);
  DequantizeArgs args{};
  for (Strides strides[] = {ids.strides}; !make_walk(ids.shape, strides, args.walk, args.steps);) {
    ids = row_major(ids);
    strides[0] = ids.strides;
  }
  args.ids = index_array(ids);
  args.fault = fault_flag(throw_bad_id);
  decode_rows(w, task.allocate(), true, args);
}

const RegisterKernel kDequantize(op::kDequantize, DeviceType::gpu, dequantize_kernel);
const RegisterKernel kEmbedding(op::kQuantizedEmbedding, DeviceType::gpu, embedding_kernel);

}  // namespace

void dequantize(const Weights& w, const Tensor& out, bool rounds_as_scales) {
  DequantizeArgs args{};
  if (walk_rows(w, args)) return decode_rows(w, out, rounds_as_scales, args);
  Weights dense = w;
  for (Tensor& part : dense.arrays()) part = row_major(part, 16);
  dequantize(dense, out, rounds_as_scales);
}

}  // namespace brazen::cuda
