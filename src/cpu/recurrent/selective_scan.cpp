#include "core/integers.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/recurrent/kernels.h"

namespace brazen::cpu {
namespace {

constexpr int kState = 6;
constexpr int64_t kBlock = SelectiveScan::kBlock;

/// A task's inputs, as the vector loops take them.
struct Operands {
  explicit Operands(const Task& task)
      : x(with_dense_rows(task.input(0))),
        step(with_dense_rows(task.input(1))),
        b(converted(task.input(2), float32)),
        c(converted(task.input(3), float32)),
        rate(row_major(task.input(4))),
        skip(row_major(task.input(5))),
        problem{x.dim(1),      x.dim(2),      b.dim(2),         StepRows(x),     StepRows(step),
                b.as<float>(), c.as<float>(), rate.as<float>(), skip.as<float>()},
        blocks(ceil_div(problem.channels, kBlock)) {}

  /// Calls `body(batch, block)` on the pool.
  template <class Body>
  void for_each_block(const Body& body) const {
    // An exponential costs several cheap elements.
    const int64_t grain = grain_for(4 * problem.steps * problem.size * kBlock);
    parallel_for(x.dim(0) * blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i / blocks, i % blocks);
    });
  }

  Tensor x, step, b, c, rate, skip;
  SelectiveScan problem;
  int64_t blocks;
};

void scan_kernel(Task& task) {
  const Operands operands(task);
  const StepRows out(task.allocate(0));
  // Only a single step is worth a donation, after which nothing can interrupt the kernel.
  const bool is_step = operands.problem.steps == 1;
  if (!is_step) copy(task.input(kState), task.allocate(1));
  auto* state = (is_step ? task.donate_or_copy(kState, 1) : task.output(1)).as<float>();
  operands.for_each_block([&](int64_t batch, int64_t block) {
    scan_kernels().forward(operands.problem, batch, block * kBlock, state, out);
  });
}

void scan_backward_kernel(Task& task) {
  const Operands operands(task);
  const Tensor state = row_major(task.input(kState));
  const Tensor d_out = with_dense_rows(task.input(kState + 1));
  for (int output = 0; output < task.output_count(); ++output) task.allocate(output);
  copy(task.input(kState + 2), task.output(5));

  // Each block has its own part of the cotangents of b and c. Those are then added in order.
  const int64_t length = operands.problem.steps * operands.problem.size;
  const int64_t batches = state.dim(0), blocks = operands.blocks;
  const Scratch<float> parts(2 * batches * blocks * length);
  const auto part = [&](int64_t batch, int64_t which, int64_t block) {
    return parts.data() + ((2 * batch + which) * blocks + block) * length;
  };
  operands.for_each_block([&](int64_t batch, int64_t block) {
    scan_kernels().backward(
        operands.problem, batch, block * kBlock, state.as<float>(),
        {StepRows(d_out), StepRows(task.output(0)), StepRows(task.output(1)), part(batch, 0, block),
         part(batch, 1, block), task.output(4).as<float>(), task.output(5).as<float>()});
  });
  parallel_tasks(2 * batches, [&](int64_t i) {
    float* sums = task.output(i % 2 == 0 ? 2 : 3).as<float>() + i / 2 * length;
    std::fill_n(sums, length, 0.0F);
    for (int64_t block = 0; block < blocks; ++block) {
      std::transform(sums, sums + length, part(i / 2, i % 2, block), sums, std::plus<>());
    }
  });
}

const RegisterKernel kScan(op::kSelectiveScan, DeviceType::cpu, scan_kernel);
const RegisterKernel kScanBackward(op::kSelectiveScanBackward, DeviceType::cpu,
                                   scan_backward_kernel);

}  // namespace
}  // namespace brazen::cpu
