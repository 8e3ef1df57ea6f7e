// A fused chain becomes template arguments, so each one is a kernel of its own.

#include <algorithm>
#include <cstring>

#include "core/ops/graph.h"
#include "core/runtime/backend.h"
#include "core/scalar/function.h"
#include "cuda/elementwise.h"
#include "cuda/kernels/elementwise_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using scalar::Function;
using Sources = std::span<const Tensor* const>;
using Args = ElementwiseArgs<Program::kMaxInputs>;

/// Below this, a thread for each element finishes sooner, and one kernel serves every layout.
constexpr int64_t kPackedElements = int64_t{1} << 15;

bool needs_complex_library(const Program::Instruction& instruction) {
  const auto function = static_cast<Function>(instruction.function);
  const bool divides = function == Function::divide || function == Function::divide_no_nan;
  const bool is_transcendental =
      scalar::signature_of(function).rule.converts.has(int32) && !divides;
  return instruction.dtype == complex64 && (is_transcendental || function == Function::power);
}

const GpuKernel& kernel_for(const Program& program, Sources inputs, int64_t width) {
  std::string instance = cat("elementwise<", width, ",Chain<");
  instance.reserve(256);
  for (const Program::Instruction& step : program.code) {
    const int* operands = step.operands;
    instance += "Step<row::";
    instance += scalar::signature_of(static_cast<Function>(step.function)).name;
    instance +=
        instance_of("", step.dtype, operands[0], operands[step.arity / 2], operands[step.arity - 1])
            .replace(0, 1, ",");
    instance += ',';
  }
  instance.back() = '>';
  for (size_t i = 0; i < inputs.size(); ++i) instance += instance_of(",Input", i, inputs[i]->dtype);
  instance += '>';
  return find_kernel(std::ranges::any_of(program.code, needs_complex_library)
                         ? "elementwise_complex.cuh"
                         : "elementwise.cuh",
                     instance);
}

/// Whether each run of `width` elements along the walk is one aligned access, or one element.
bool moves_in_packs(const Walk& walk, const Operand& operand, int64_t itemsize, int64_t width) {
  const int64_t* steps = operand.steps.along;
  return steps[0] == 0 ||
         (steps[0] == 1 && reinterpret_cast<intptr_t>(operand.data) % (width * itemsize) == 0 &&
          std::all_of(steps + 1, steps + walk.ndim,
                      [=](int64_t step) { return step % width == 0; }));
}

/// How many elements a thread takes: 16 bytes of the widest operand, if the layouts allow.
int64_t choose_width(const Args& args, Sources inputs, const Tensor& output) {
  if (args.count < kPackedElements) return 1;
  int64_t widest = output.itemsize();
  for (const Tensor* input : inputs) widest = std::max(widest, input->itemsize());
  const int64_t width = 16 / widest;
  bool fits = (args.walk.ndim == 1 || args.walk.lengths[0].divisor % width == 0) &&
              moves_in_packs(args.walk, args.output, output.itemsize(), width);
  for (size_t i = 0; i < inputs.size(); ++i) {
    fits = fits && moves_in_packs(args.walk, args.inputs[i], inputs[i]->itemsize(), width);
  }
  return fits ? width : 1;
}

/// For layouts with more axes than a kernel walks.
void run_in_slices(const Program& program, Sources inputs, const Tensor& output) {
  const int axis = static_cast<int>(
      std::ranges::min_element(output.shape, {}, [](int64_t n) { return n > 1 ? n : INT64_MAX; }) -
      output.shape.begin());
  Shape shape = output.shape;
  shape[axis] = 1;
  for (int64_t index = 0; index < output.shape[axis]; ++index) {
    const auto slice = [&](const Tensor& whole) {
      return whole.view(shape, whole.strides, index * whole.strides[axis]);
    };
    Tensor slices[Program::kMaxInputs];
    const Tensor* parts[Program::kMaxInputs] = {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      slices[i] = slice(inputs[i]->broadcast_to(output.shape));
      parts[i] = &slices[i];
    }
    run_program(program, {parts, inputs.size()}, slice(output));
  }
}

void elementwise_kernel(Task& task) {
  const Tensor* inputs[Program::kMaxInputs] = {};  // A plan fuses no more.
  SmallVector<Dtype, Program::kMaxInputs> dtypes;
  for (int i = 0; i < task.input_count(); ++i) {
    inputs[i] = &task.input_or_scalar(i);
    dtypes.push_back(inputs[i]->dtype);
    if (!broadcasts_to(inputs[i]->shape, task.output().shape)) {
      fail("elementwise", "Shape ", inputs[i]->shape, " does not broadcast to ",
           task.output().shape, ".");
    }
  }
  task.program().check({dtypes.data(), dtypes.size()}, task.output().dtype);
  bool donated = false;
  for (int i = 0; i < task.input_count() && !donated; ++i) donated = task.donate(i);
  run_program(task.program(), {inputs, dtypes.size()}, donated ? task.output() : task.allocate());
}

const RegisterKernel kElementwise(op::kElementwise, DeviceType::gpu, elementwise_kernel);

}  // namespace

void run_program(const Program& program, Sources inputs, const Tensor& output) {
  Args args = {};  // So that equal launches have equal bytes.
  args.count = output.size();
  if (args.count == 0) return;
  SmallVector<Strides, 4> strides;
  for (const Tensor* input : inputs) {
    strides.push_back(broadcast_strides(input->shape, input->strides, output.shape));
  }
  strides.push_back(output.strides);
  Steps steps[Program::kMaxInputs + 1] = {};
  if (!make_walk(output.shape, {strides.data(), strides.size()}, args.walk, steps)) {
    return run_in_slices(program, inputs, output);
  }
  args.output = {output.data, 0, steps[inputs.size()]};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = *inputs[i];
    args.inputs[i] = {input.buffer ? input.data : nullptr, 0, steps[i]};
    if (!input.buffer) std::memcpy(&args.inputs[i].value, input.data, input.itemsize());
  }
  const int64_t width = choose_width(args, inputs, output);
  launch_struct(kernel_for(program, inputs, width),
                {ceil_div(args.count, width * kElementwiseThreads), kElementwiseThreads, 0, true},
                &args, offsetof(Args, inputs) + inputs.size() * sizeof(Operand));
}

}  // namespace brazen::cuda
