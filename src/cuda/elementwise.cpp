// A fused chain becomes template arguments, so each one is a kernel of its own.

#include <algorithm>
#include <cstring>
#include <deque>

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
static_assert(kElementwiseOutputs == Program::kMaxOutputs);

/// Below this, a thread for each element finishes sooner, and one kernel serves every layout.
constexpr int64_t kPackedElements = int64_t{1} << 15;

bool needs_complex_library(const Program::Instruction& instruction) {
  const auto function = static_cast<Function>(instruction.function);
  const bool divides = function == Function::divide || function == Function::divide_no_nan;
  const bool is_transcendental =
      scalar::signature_of(function).rule.converts.has(int32) && !divides;
  return instruction.dtype == complex64 && (is_transcendental || function == Function::power);
}

std::string instance_for(const Program& program, Sources inputs, Sources outputs, int64_t width) {
  std::string text = cat("elementwise<", width, ",", spell_chain(program));
  text +=
      instance_of(",Outputs<Output", 0, inputs.size() + program.code.size() - 1, outputs[0]->dtype);
  for (size_t i = 1; i < outputs.size(); ++i) {
    text += instance_of(",Output", i, program.more_outputs[i - 1], outputs[i]->dtype);
  }
  return cat(text, ">,", spell_inputs(inputs), ">");
}

const GpuKernel& kernel_for(const Program& program, Sources inputs, Sources outputs,
                            int64_t width) {
  KernelKey key;
  key.add("elementwise", width);
  add_chain(key, program, inputs);
  for (const int value : program.more_outputs) key.add(value);
  const auto spell = [&] {
    const bool is_complex = std::ranges::any_of(program.code, needs_complex_library);
    return KernelName{is_complex ? "elementwise_complex.cuh" : "elementwise.cuh",
                      instance_for(program, inputs, outputs, width)};
  };
  return find_kernel(key, std::cref(spell));
}

/// How many elements a thread takes: 16 bytes of the widest operand, if the layouts allow.
int64_t choose_width(const Args& args, Sources inputs, Sources outputs) {
  if (args.count < kPackedElements) return 1;
  int64_t widest = 1;
  for (const Sources tensors : {inputs, outputs}) {
    for (const Tensor* tensor : tensors) widest = std::max(widest, tensor->itemsize());
  }
  const int64_t width = 16 / widest;
  bool fits = args.walk.ndim == 1 || args.walk.lengths[0].divisor % width == 0;
  for (const Tensor* output : outputs) {
    fits = fits && moves_in_packs(args.walk, *output, args.output_steps, width);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    fits = fits && moves_in_packs(args.walk, *inputs[i], args.inputs[i].steps, width);
  }
  return fits ? width : 1;
}

/// For layouts with more axes than a kernel walks.
void run_in_slices(const Program& program, Sources inputs, Sources outputs) {
  const Shape& whole = outputs[0]->shape;
  const int axis = static_cast<int>(
      std::ranges::min_element(whole, {}, [](int64_t n) { return n > 1 ? n : INT64_MAX; }) -
      whole.begin());
  Shape shape = whole;
  shape[axis] = 1;
  for (int64_t index = 0; index < whole[axis]; ++index) {
    std::deque<Tensor> slices;
    std::vector<const Tensor*> parts;
    for (const Sources tensors : {inputs, outputs}) {
      for (const Tensor* tensor : tensors) {
        const Tensor full = tensor->broadcast_to(whole);
        parts.push_back(
            &slices.emplace_back(full.view(shape, full.strides, index * full.strides[axis])));
      }
    }
    run_program(program, Sources(parts).first(inputs.size()), Sources(parts).last(outputs.size()));
  }
}

void elementwise_kernel(Task& task) {
  const Tensor *inputs[Program::kMaxInputs], *outputs[Program::kMaxOutputs];
  for (int i = 0; i < task.input_count(); ++i) inputs[i] = &task.input_or_scalar(i);
  for (int i = 0; i < task.output_count(); ++i) outputs[i] = &task.donate_any_or_allocate(i);
  run_program(task.program(), Sources(inputs, task.input_count()),
              Sources(outputs, task.output_count()));
}

const RegisterKernel kElementwise(op::kElementwise, DeviceType::gpu, elementwise_kernel);

}  // namespace

std::string spell_step(const Program::Instruction& step) {
  const int* operands = step.operands;
  const auto name = cat("row::", scalar::signature_of(static_cast<Function>(step.function)).name);
  return instance_of("Step", name, step.dtype, operands[0], operands[step.arity / 2],
                     operands[step.arity - 1]);
}

std::string spell_chain(const Program& program) {
  std::string text = "Chain<";
  for (const Program::Instruction& step : program.code) text += spell_step(step) + ',';
  text.back() = '>';
  return text;
}

std::string spell_inputs(Sources inputs) {
  std::string text;
  for (size_t i = 0; i < inputs.size(); ++i) {
    text += instance_of(i > 0 ? ",Input" : "Input", i, inputs[i]->dtype);
  }
  return text;
}

void add_chain(KernelKey& key, const Program& program, Sources inputs) {
  key.add(inputs.size(), program.code.size());
  for (const Tensor* input : inputs) key.add(input->dtype);
  for (const Program::Instruction& step : program.code) {
    key.add(step.function, step.dtype);
    for (const int operand : std::span(step.operands, step.arity)) key.add(operand);
  }
}

Operand operand_of(const Tensor& input, const Steps& steps) {
  Operand operand{input.buffer ? input.data : nullptr, 0, steps};
  if (!input.buffer) std::memcpy(&operand.value, input.data, input.itemsize());
  return operand;
}

bool moves_in_packs(const Walk& walk, const Tensor& tensor, const Steps& along, int64_t width) {
  const int64_t* steps = along.along;
  return steps[0] == 0 ||
         (steps[0] == 1 &&
          reinterpret_cast<intptr_t>(tensor.data) % (width * tensor.itemsize()) == 0 &&
          std::all_of(steps + 1, steps + walk.ndim,
                      [=](int64_t step) { return step % width == 0; }));
}

void run_program(const Program& program, Sources inputs, Sources outputs) {
  const Tensor& output = *outputs[0];
  const size_t bytes = offsetof(Args, inputs) + inputs.size() * sizeof(Operand);
  Args args;
  std::memset(&args, 0, bytes);  // So that equal launches have equal bytes.
  args.count = output.size();
  if (args.count == 0) return;
  SmallVector<Strides, 4> strides;
  for (const Tensor* input : inputs) {
    strides.push_back(broadcast_strides(input->shape, input->strides, output.shape));
  }
  strides.push_back(output.strides);
  SmallVector<Steps, Program::kMaxInputs + 1> steps(strides.size());
  if (!make_walk(output.shape, {strides.data(), strides.size()}, args.walk,
                 {steps.data(), steps.size()})) {
    return run_in_slices(program, inputs, outputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i) args.outputs[i] = outputs[i]->data;
  args.output_steps = steps.back();
  for (size_t i = 0; i < inputs.size(); ++i) args.inputs[i] = operand_of(*inputs[i], steps[i]);
  const int64_t width = choose_width(args, inputs, outputs);
  launch_struct(kernel_for(program, inputs, outputs, width),
                {ceil_div(args.count, width * kElementwiseThreads), kElementwiseThreads, 0, true},
                &args, bytes);
}

}  // namespace brazen::cuda
