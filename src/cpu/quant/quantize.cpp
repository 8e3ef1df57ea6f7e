#include "core/ops/quantize.h"

#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "quant/encode.h"
#include "quant/inputs.h"

namespace brazen::cpu {
namespace {

using quant::Byte;

/// What encoding a value costs, in cheap elements. A GGUF type searches for its scales.
constexpr int64_t kStreamCost = 8;
constexpr int64_t kSearchCost = 128;

template <class T>
void encode_groups(Task& task, const quant::Format& format) {
  const Tensor source = row_major(task.input(0));
  std::optional<float> global_scale;
  std::optional<Tensor> importance;
  if (task.input_count() > 1 && format.has_scales()) global_scale = *task.input(1).as<float>();
  if (task.input_count() > 1 && !format.has_scales()) importance = row_major(task.input(1));
  for (int i = 0; i < task.output_count(); ++i) task.allocate(i);

  const auto encode = [&](int64_t group) {
    float values[quant::kMaxGroupSize];
    std::copy_n(source.as<T>() + group * format.group_size, format.group_size, values);
    Byte* packed = task.output(0).as<Byte>() + group * format.block_bytes;
    if (format.has_biases()) {
      const quant::ScaleBias scale_bias = encode_affine(format, values, packed);
      task.output(1).as<T>()[group] = scale_bias.scale;
      task.output(2).as<T>()[group] = scale_bias.bias;
    } else if (format.has_scales()) {
      task.output(1).as<Byte>()[group] =
          encode_small_floats(format, values, source.dtype, global_scale, packed);
    } else if (importance) {
      const int64_t first = group * format.group_size;
      const int64_t columns = source.shape.back();
      const int64_t matrix = first / columns / source.shape[source.shape.size() - 2];
      encode_block(format, values, importance->as<float>() + matrix * columns + first % columns,
                   packed);
    } else {
      encode_block(format, values, nullptr, packed);
    }
  };
  const int64_t cost = format.group_size * (format.has_scales() ? kStreamCost : kSearchCost);
  parallel_for(source.size() / format.group_size, grain_for(cost), [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) encode(group);
  });
}

void quantize_kernel(Task& task) {
  const quant::Format& format = quant::format_of(task);
  const Dtype dtype = task.input(0).dtype;
  if (dtype == float32) return encode_groups<float>(task, format);
  if (dtype == float16) return encode_groups<float16_t>(task, format);
  encode_groups<bfloat16_t>(task, format);
}

const RegisterKernel kQuantize(op::kQuantize, DeviceType::cpu, quantize_kernel);
const RegisterKernel kQQMM(op::kQQMM, [](Task& task) { task.alias(task.input(0)); });

}  // namespace
}  // namespace brazen::cpu
