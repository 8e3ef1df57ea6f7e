// Divides a recurrence among threads. No sum crosses two parts of the state, so the results are the
// same however it is cut.

#include "core/integers.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/recurrent/kernels.h"

namespace brazen::cpu {
namespace {

using At = op::RecurrenceInputs;

/// A task's inputs, as the vector loops take them.
class Operands {
 public:
  explicit Operands(const Task& task) : at(task.params<op::RecurrenceParams>()), task_(task) {
    const Tensor &k = task.input(At::k), &v = task.input(At::v);
    const int64_t gate_width = task.input(At::gate).dim(3);
    problem = {.params = task.params<op::RecurrenceParams>(),
               .key_width = k.dim(3),
               .width = v.dim(3),
               .heads = v.dim(2),
               .group = v.dim(2) / k.dim(2),
               .gates_channels = gate_width != 1,
               .q = rows(At::q),
               .k = rows(At::k),
               .v = rows(At::v),
               .gate = rows(At::gate),
               .beta = rows(at.beta),
               .a = rows(at.a),
               .b = rows(at.b),
               .log_rate = for_each_head(at.log_rate, 1),
               .step_bias = for_each_head(at.step_bias, gate_width),
               .skip = for_each_head(at.skip, 1)};
    list_steps(v.dim(0), v.dim(1));
  }

  StepRows rows(int input) {
    if (input < 0) return {};
    const Tensor& tensor = task_.input(input);
    return StepRows(tensor.ndim() == 4 && tensor.dim(3) > 1 ? dense(tensor) : tensor);
  }

  std::span<const int64_t> steps_of(int64_t batch) const {
    return {steps_.data() + starts_[batch], steps_.data() + starts_[batch + 1]};
  }

  const At at;
  Recurrence problem;

 private:
  const Tensor& dense(const Tensor& tensor) {
    return tensor.stride(-1) == 1 ? tensor : copies_.emplace_back(row_major(tensor));
  }

  StepRows for_each_head(int input, int64_t width) {
    StepRows result;
    if (input < 0) return result;
    const Tensor& tensor = width > 1 ? dense(task_.input(input)) : task_.input(input);
    result.data = tensor.data;
    result.dtype = tensor.dtype;
    result.head_stride = width * tensor.strides[0] * tensor.itemsize();
    return result;
  }

  /// Masked steps are left out, so padding changes no bit of a sequence's results.
  void list_steps(int64_t batches, int64_t steps) {
    const Tensor* mask = at.mask < 0 ? nullptr : &task_.input(at.mask);
    starts_.push_back(0);
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t step = 0; step < steps; ++step) {
        if (mask == nullptr ||
            mask->as<uint8_t>()[batch * mask->strides[0] + step * mask->strides[1]] != 0) {
          steps_.push_back(step);
        }
      }
      starts_.push_back(std::ssize(steps_));
    }
  }

  const Task& task_;
  std::vector<Tensor> copies_;
  SmallVector<int64_t, 16> steps_, starts_;
};

/// The heads and the rows in a part of the state. Larger parts repeat less work on the keys.
std::pair<int64_t, int64_t> part_size(const Recurrence& problem, int64_t batches,
                                      bool shares_keys) {
  // So many heads' states fit in a second-level cache, and so many rows fill a gemm's panel.
  constexpr int64_t kMostHeads = 8, kPanel = 32;
  const int64_t all_heads = batches * problem.heads, threads = thread_count();
  const int64_t most_heads = shares_keys ? std::min(problem.group, kMostHeads) : 1;
  const int64_t cuts = ceil_div(threads, all_heads);
  return {std::clamp<int64_t>(all_heads / (2 * threads), 1, most_heads),
          round_up(ceil_div(problem.width, cuts), kPanel)};
}

void recurrence_kernel(Task& task) {
  const Operands operands(task);
  const Recurrence& problem = operands.problem;
  const Tensor& out = task.allocate(0);
  if (operands.at.mask >= 0) fill_zeros(out);
  const int64_t batches = out.dim(0), steps = out.dim(1), key_heads = problem.heads / problem.group;

  // A chunk costs about as much as this many single steps.
  constexpr int64_t kMostSingleSteps = 5;
  const bool is_chunked = steps > kMostSingleSteps;
  // A long kernel can be interrupted, and allocates, so it leaves its input whole.
  if (is_chunked) copy(task.input(operands.at.state), task.allocate(1));
  const Tensor& state = is_chunked ? task.output(1) : task.donate_or_copy(operands.at.state, 1);

  const auto size = part_size(problem, batches, is_chunked && shares_products(problem));
  const int64_t heads = size.first, rows = size.second;
  const int64_t head_parts = ceil_div(problem.group, heads);
  const int64_t row_parts = ceil_div(problem.width, rows);
  const auto run = [&](int64_t number) {
    const int64_t first_row = number % row_parts * rows;
    const int64_t in_group = number / row_parts % head_parts * heads;
    const int64_t key_head = number / row_parts / head_parts, batch = key_head / key_heads;
    const StatePart part{batch,
                         operands.steps_of(batch),
                         key_head % key_heads * problem.group + in_group,
                         std::min(heads, problem.group - in_group),
                         first_row,
                         std::min(rows, problem.width - first_row)};
    const RecurrenceKernels& kernels = recurrence_kernels();
    (is_chunked ? kernels.by_chunks : kernels.by_steps)(problem, part, state.as<float>(),
                                                        StepRows(out));
  };
  parallel_for(batches * key_heads * head_parts * row_parts,
               grain_for(steps * heads * rows * problem.key_width),
               [&](int64_t begin, int64_t end) {
                 for (int64_t number = begin; number < end; ++number) run(number);
               });
}

void recurrence_backward_kernel(Task& task) {
  Operands operands(task);
  const At& at = operands.at;
  const auto result = [&](int output) {
    if (output >= task.output_count()) return StepRows{};
    const Tensor& tensor = task.allocate(output);
    if (at.mask >= 0) fill_zeros(tensor);
    return StepRows(tensor);
  };
  const Tensor state = row_major(task.input(at.state));
  constexpr int kState = 5;
  copy(task.input(at.count + 1), task.allocate(kState));
  const RecurrenceCotangents cotangents{.out = operands.rows(at.count),
                                        .q = result(0),
                                        .k = result(1),
                                        .v = result(2),
                                        .gate = result(3),
                                        .beta = result(4),
                                        .a = result(kState + 1),
                                        .b = result(kState + 2),
                                        .state = task.output(kState).as<float>()};
  const Recurrence& problem = operands.problem;
  parallel_tasks(state.dim(0) * problem.heads, [&](int64_t number) {
    const int64_t batch = number / problem.heads;
    const StatePart part{batch,        operands.steps_of(batch), number % problem.heads, 1, 0,
                         problem.width};
    recurrence_backward_kernels().by_chunks(problem, part, state.as<float>(), cotangents);
  });
}

const RegisterKernel kRecurrence(op::kRecurrence, DeviceType::cpu, recurrence_kernel);
const RegisterKernel kRecurrenceBackward(op::kRecurrenceBackward, DeviceType::cpu,
                                         recurrence_backward_kernel);

}  // namespace
}  // namespace brazen::cpu
