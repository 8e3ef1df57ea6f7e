#include "cuda/recurrent/recurrence.h"

#include <algorithm>
#include <bit>

#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The chunked form takes one more launch, which fewer steps do not repay.
constexpr int64_t kLeastChunkedSteps = 32;
/// A warp has registers for 16 rows of this width.
constexpr int64_t kMaxChunkedWidth = 256;

static_assert(kDelta == static_cast<int>(op::RecurrenceRule::delta) &&
              kLowRank == static_cast<int>(op::RecurrenceRule::low_rank));

void run_sequential(const Recurrence& recurrence, SweepKind kind, RecurrenceArgs args) {
  constexpr int64_t kStagedFloats = 6144, kFewSteps = 4;
  const int64_t lanes = row_lanes(args.key_width), pack = args.key_width % 4 == 0 ? 4 : 1;
  const int64_t width = round_up(std::max(args.key_width, 1), lanes * pack);
  const int64_t vectors =
      (recurrence.rule == kLowRank ? 4 : 2) + (recurrence.gates_columns ? 1 : 0);
  // A short stage takes few registers, so more blocks at once stream a batch's states.
  const int64_t steps = std::min<int64_t>(
      args.end - args.begin <= kFewSteps && kind == kOutputs ? kFewSteps : kChunkSteps,
      static_cast<int64_t>(std::bit_floor<uint64_t>(kStagedFloats / (vectors * width))));
  args.row_tiles = divider_by(ceil_div(args.rows, kSweepThreads / lanes));
  launch(kernel("recurrent/sequential.cuh", "sequential_sweep", recurrence.dtype,
                recurrence.gates_columns ? type_name(recurrence.gate_dtype) : "bool",
                int{recurrence.rule}, int{kind}, width, pack, steps),
         {recurrence.batches * args.heads.divisor * args.row_tiles.divisor, kSweepThreads, 0, true},
         args);
}

void run_chunked(const Recurrence& recurrence, SweepKind kind, RecurrenceArgs args) {
  const int64_t heads = recurrence.batches * args.heads.divisor;
  const int64_t chunks = heads * args.chunks.divisor, width = round_up(args.key_width, 64);
  constexpr int64_t kColumnBytes = sizeof(ChunkColumn);
  const Tensor columns = empty({chunks, kChunkSteps, kColumnBytes}, uint8);
  args.columns = columns.as<ChunkColumn>();
  args.row_tiles = divider_by(ceil_div(args.rows, kChunkedRows));
  launch(kernel("recurrent/chunked.cuh", "prepare_chunks", kind == kCotangents),
         {chunks, kWarp, 0, true}, args);
  const int64_t step_bytes = (2 * width + kChunkedRows) * size_of(bfloat16) + kColumnBytes;
  launch(kernel("recurrent/chunked.cuh", "chunked_sweep", int{recurrence.rule}, int{kind}, width),
         {heads * args.row_tiles.divisor, kSweepThreads, step_bytes * kChunkSteps * kChunkedStages,
          true},
         args);
}

void run_forward(Task& task, const Recurrence& recurrence, int state_input) {
  RecurrenceArgs args = recurrence.args;
  args.out = sequence_of(task.allocate(0));
  const Tensor state = carry_state(task, state_input, 1);
  args.first_state = state.as<float>();
  args.last_state = task.output(1).as<float>();
  recurrence.run(kOutputs, args);
}

void recurrence_kernel(Task& task) {
  if (Recurrence::falls_back(task, task.output(1))) return;
  const auto params = task.params<op::RecurrenceParams>();
  run_forward(task, Recurrence(task, params), op::RecurrenceInputs(params).state);
}

void selective_scan_kernel(Task& task) {
  if (!Recurrence::falls_back(task, task.output(1))) run_forward(task, Recurrence(task), 6);
}

const RegisterKernel kRecurrence(op::kRecurrence, DeviceType::gpu, recurrence_kernel);
const RegisterKernel kSelectiveScan(op::kSelectiveScan, DeviceType::gpu, selective_scan_kernel);

}  // namespace

Sequence sequence_of(const Tensor& tensor) {
  const FloatKind half = tensor.dtype == float16 ? FloatKind::half : FloatKind::bfloat;
  return {tensor.data, tensor.stride(0), tensor.stride(1), tensor.ndim() > 2 ? tensor.stride(2) : 0,
          is_half(tensor.dtype) ? half : FloatKind::single};
}

Tensor with_aligned_rows(const Tensor& tensor, int64_t pack) {
  return has_aligned_rows(tensor, pack * tensor.itemsize()) ? tensor
                                                            : row_major(tensor, kPackBytes);
}

Tensor carry_state(Task& task, int input, int output) {
  const Tensor& state = task.input_or_scalar(input);
  if (reinterpret_cast<intptr_t>(state.data) % kPackBytes != 0 || !task.donate(input, output))
    task.allocate(output);
  return row_major(state, kPackBytes);
}

bool Recurrence::falls_back(Task& task, const Tensor& state) {
  // A warp's registers hold no longer a row.
  constexpr int64_t kMaxKeyWidth = 1024;
  if (state.dim(-1) > kMaxKeyWidth) task.run_on_cpu("its keys are too wide");
  return state.dim(-1) > kMaxKeyWidth;
}

Recurrence::Recurrence(RecurrentRule of_rule, bool by_column, const Tensor& q, const Tensor& k,
                       const Tensor& v)
    : rule(of_rule), dtype(v.dtype), gates_columns(by_column), batches(v.dim(0)) {
  const int64_t heads = rule == kSelective ? 1 : v.dim(2);
  args.end = v.dim(1);
  args.rows = v.dim(-1);
  args.key_width = static_cast<int>(k.dim(-1));
  args.heads = divider_by(heads);
  args.group = divider_by(rule == kSelective ? 1 : heads / k.dim(2));
  args.scale = 1;
  is_chunked_ = (rule == kLinear || rule == kDelta) && !gates_columns && dtype == bfloat16 &&
                gpu().architecture >= 80 && args.end >= kLeastChunkedSteps && args.rows % 8 == 0 &&
                args.key_width % 8 == 0 && args.key_width > 0 && args.key_width <= kMaxChunkedWidth;
  args.q = vectors(q);
  args.k = vectors(k);
  args.v = values(v);
}

Recurrence::Recurrence(const Task& task, const op::RecurrenceParams& params)
    : Recurrence(static_cast<RecurrentRule>(params.rule), task.input(3).dim(3) != 1, task.input(0),
                 task.input(1), task.input(2)) {
  const op::RecurrenceInputs at(params);
  const auto by_head = [&](int input) {
    const Tensor dense = row_major(task.input(input));
    return hold(dense.view({1, 1, args.heads.divisor}, {0, 0, dense.size() / args.heads.divisor}));
  };
  const Tensor& gate = task.input(op::RecurrenceInputs::gate);
  gate_dtype = gate.dtype;
  args.gate = gates_columns ? vectors(gate) : hold(gate);
  if (at.beta >= 0) args.beta = hold(task.input(at.beta));
  if (at.mask >= 0) args.mask = hold(task.input(at.mask));
  if (at.a >= 0) args.a = vectors(task.input(at.a));
  if (at.b >= 0) args.b = vectors(task.input(at.b));
  if (at.log_rate >= 0) args.log_rate = by_head(at.log_rate);
  if (at.step_bias >= 0) args.step_bias = by_head(at.step_bias);
  if (at.skip >= 0) args.skip = by_head(at.skip);
  args.beta_kind = static_cast<BetaKind>(params.beta);
  args.normalizes = static_cast<int>(params.normalizes);
  args.eps = static_cast<float>(params.eps);
  args.scale = static_cast<float>(params.scale);
  args.min_step = static_cast<float>(params.min_step);
  args.max_step = static_cast<float>(params.max_step);
}

Recurrence::Recurrence(const Task& task)
    : Recurrence(kSelective, false, task.input(3), task.input(2), task.input(0)) {
  args.beta = values(task.input(1));
  args.rates = static_cast<const float*>(hold(row_major(task.input(4), kPackBytes)).data);
  args.skip = hold(row_major(task.input(5)).view({1, 1}, {0, 0}));
}

Sequence Recurrence::hold(const Tensor& tensor) { return sequence_of(held_.emplace_back(tensor)); }

Sequence Recurrence::values(const Tensor& tensor) {
  return hold(with_aligned_rows(tensor, is_chunked_ ? 8 : 1));
}

Sequence Recurrence::vectors(const Tensor& tensor) {
  return is_chunked_ ? values(tensor)
                     : hold(with_aligned_rows(tensor, args.key_width % 4 == 0 ? 4 : 1));
}

void Recurrence::run(SweepKind kind, RecurrenceArgs sweep) const {
  sweep.chunks = divider_by(ceil_div(sweep.end - sweep.begin, kChunkSteps));
  (is_chunked_ ? run_chunked : run_sequential)(*this, kind, sweep);
}

}  // namespace brazen::cuda
