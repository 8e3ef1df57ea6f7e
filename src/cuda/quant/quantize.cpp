#include "core/ops/quantize.h"

#include "cuda/kernels/quant/quantize_args.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/weights.h"
#include "cuda/tensors.h"
#include "quant/encode_streams.h"
#include "quant/inputs.h"

namespace brazen::cuda {
namespace {

void quantize_kernel(Task& task) {
  const quant::Format& format = quant::format_of(task);
  quant::require_encoder(format);
  const Tensor values = row_major(task.input(0), 16);
  QuantizeArgs args{.values = values.data, .size = values.size()};
  const bool is_stream = format.has_scales();
  std::optional<Tensor> importance;
  if (task.input_count() > 1 && is_stream) {
    args.global_scale = task.input(1).as<float>();
  } else if (task.input_count() > 1) {
    importance = row_major(task.input(1), 16);
    args.importance = importance->as<float>();
    args.rows = values.shape[values.shape.size() - 2];
    args.columns = values.shape.back();
  }
  args.packed = task.allocate(0).as<uint8_t>();
  if (format.has_scales()) args.scales = task.allocate(1).data;
  if (format.has_biases()) args.biases = task.allocate(2).data;
  const int64_t threads = is_stream ? kQuantizeThreads : kSearchThreads;
  const int64_t each = is_stream ? quant::kStreamCodes : format.group_size;
  launch(kernel("quant/quantize.cuh", is_stream ? "quantize_stream" : "quantize_block",
                decoder_for(format, values.dtype), values.dtype),
         {ceil_div(args.size, threads * each), threads, 0, true}, args);
}

const RegisterKernel kQuantize(op::kQuantize, DeviceType::gpu, quantize_kernel);

}  // namespace
}  // namespace brazen::cuda
