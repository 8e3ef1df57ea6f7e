// The vjps of the recurrences: a sweep forward, a sweep back, and then all chunks at once.

#include <algorithm>

#include "cuda/recurrent/recurrence.h"
#include "cuda/reduce/reduce.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Longer sequences go a segment at a time, so that only one segment's checkpoints are kept.
constexpr int64_t kSegmentChunks = 32, kSegmentSteps = kSegmentChunks * kChunkSteps;

int64_t column_tiles(const Recurrence& recurrence) {
  return std::max<int64_t>(ceil_div(recurrence.args.key_width, kWarp), 1);
}

/// Makes an output the sum of float32 `parts` along an axis.
void give_sum(Task& task, int output, Tensor parts, int axis) {
  const Tensor& out = task.output(output);
  if (parts.dim(axis) != 1) parts = reduce_axis("Total<Sum<float>>", parts, axis, float32);
  task.alias(converted(parts, out.dtype).view(out.shape, row_major_strides(out.shape)), output);
}

/// `args` has the places of the results. The task's last two inputs are the cotangents.
void run_backward(Task& task, Recurrence& recurrence, RecurrenceGradientArgs args, int state_input,
                  int state_output) {
  const int last = task.input_count() - 1;
  const int64_t steps = args.end, heads = recurrence.batches * args.heads.divisor;
  const Shape state_shape{heads, args.rows, args.key_width};
  const Shape values_shape{recurrence.batches, steps, args.heads.divisor, args.rows};
  const Shape checkpoints_shape =
      join({std::min(ceil_div(steps, kChunkSteps), kSegmentChunks)}, state_shape);
  const auto floats = [](const Shape& shape, bool is_used = true) {
    return empty(is_used ? shape : Shape{0, 0}, float32);
  };
  const Tensor probes =
      floats(values_shape, recurrence.rule == kDelta || recurrence.rule == kLowRank);
  const Tensor d_writes = floats(values_shape);
  const Tensor d_probes = floats(values_shape, recurrence.rule == kLowRank);
  const Tensor checkpoints = floats(checkpoints_shape), d_checkpoints = floats(checkpoints_shape);
  args.d_out = recurrence.values(task.input(last - 1));
  args.probes = args.out = sequence_of(probes);
  args.d_writes = sequence_of(d_writes);
  args.d_probes = args.second_out = sequence_of(d_probes);
  args.d_checkpoints = d_checkpoints.as<float>();
  args.batches = recurrence.batches;
  args.column_tiles = divider_by(column_tiles(recurrence));

  // The state before each segment, and after the last.
  const int64_t segments = std::max<int64_t>(ceil_div(steps, kSegmentSteps), 1);
  std::vector<Tensor> states{row_major(task.input_or_scalar(state_input), kPackBytes)};
  while (std::ssize(states) <= segments) states.push_back(floats(state_shape));
  const auto sweep_states = [&](int64_t segment) {
    args.begin = segment * kSegmentSteps;
    args.end = std::min(args.begin + kSegmentSteps, steps);
    args.first_state = states[segment].as<float>();
    args.last_state = states[segment + 1].as<float>();
    recurrence.run(kStates, args);
  };
  for (int64_t segment = 0; segment + 1 < segments; ++segment) sweep_states(segment);

  constexpr std::string_view kHeader = "recurrent/gradients.cuh";
  const GpuKernel& gradients = recurrence.rule == kSelective
                                   ? kernel(kHeader, "selective_gradients", recurrence.dtype)
                                   : kernel(kHeader, "recurrence_gradients", recurrence.dtype,
                                            int{recurrence.rule}, recurrence.gates_columns);
  const Tensor d_last = row_major(task.input_or_scalar(last), kPackBytes);
  float* d_state = task.allocate(state_output).as<float>();
  args.checkpoints = checkpoints.as<float>();
  for (int64_t segment = segments - 1; segment >= 0; --segment) {
    sweep_states(segment);
    RecurrenceArgs back = args;
    back.v = args.d_out;
    back.out = args.d_writes;
    back.first_state = segment + 1 == segments ? d_last.as<float>() : d_state;
    back.last_state = d_state;
    back.checkpoints = d_checkpoints.as<float>();
    recurrence.run(kCotangents, back);

    args.chunks = divider_by(ceil_div(args.end - args.begin, kChunkSteps));
    launch(gradients,
           {heads * args.chunks.divisor * args.row_tiles.divisor * args.column_tiles.divisor, kWarp,
            0, true},
           args);
  }
}

void recurrence_backward_kernel(Task& task) {
  if (Recurrence::falls_back(task, task.output(5))) return;
  const auto params = task.params<op::RecurrenceParams>();
  Recurrence recurrence(task, params);
  RecurrenceGradientArgs args{recurrence.args};
  args.row_tiles = divider_by(1);
  args.tile_rows = args.rows;
  args.d_q = sequence_of(task.allocate(0));
  args.d_k = sequence_of(task.allocate(1));
  args.d_v = sequence_of(task.allocate(2));
  args.d_beta = sequence_of(task.allocate(4));
  if (recurrence.rule == kLowRank) {
    args.d_a = sequence_of(task.allocate(6));
    args.d_b = sequence_of(task.allocate(7));
  }
  const Tensor d_gate =
      recurrence.gates_columns
          ? task.allocate(3)
          : empty(join(task.output(4).shape, {column_tiles(recurrence)}), float32);
  args.d_gate = sequence_of(d_gate);
  run_backward(task, recurrence, args, op::RecurrenceInputs(params).state, 5);
  if (!recurrence.gates_columns) give_sum(task, 3, d_gate, 3);
}

void selective_scan_backward_kernel(Task& task) {
  constexpr int64_t kTileRows = 64;
  if (Recurrence::falls_back(task, task.output(5))) return;
  Recurrence recurrence(task);
  RecurrenceGradientArgs args{recurrence.args};
  args.row_tiles = divider_by(std::max<int64_t>(ceil_div(args.rows, kTileRows), 1));
  args.tile_rows = kTileRows;
  const auto parts = [&](int64_t count, int64_t features) {
    return empty({recurrence.batches, args.end, count, features}, float32);
  };
  const Tensor d_step = parts(column_tiles(recurrence), args.rows);
  const Tensor d_b = parts(args.row_tiles.divisor, args.key_width);
  const Tensor d_c = parts(args.row_tiles.divisor, args.key_width);
  const int64_t chunks = std::clamp<int64_t>(ceil_div(args.end, kChunkSteps), 1, kSegmentChunks);
  const Tensor d_rates = empty({chunks, task.output(4).size()}, float32);
  fill_with_zeros(d_rates);
  args.d_v = sequence_of(task.allocate(0));
  args.d_beta = sequence_of(d_step);
  args.d_k = sequence_of(d_b);
  args.d_q = sequence_of(d_c);
  args.d_rates = d_rates.as<float>();
  run_backward(task, recurrence, args, 6, 5);
  give_sum(task, 1, d_step, 2);
  give_sum(task, 2, d_b, 2);
  give_sum(task, 3, d_c, 2);
  give_sum(task, 4, d_rates, 0);
}

const RegisterKernel kRecurrenceBackward(op::kRecurrenceBackward, DeviceType::gpu,
                                         recurrence_backward_kernel);
const RegisterKernel kSelectiveScanBackward(op::kSelectiveScanBackward, DeviceType::gpu,
                                            selective_scan_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
