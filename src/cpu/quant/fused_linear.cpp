// The CPU's part of op::kFusedLinear. Its products pack x once and are one job of the pool. Its
// stages then run as elementwise programs, so every value has the bits that the ops would give.

#include "core/patterns/fused_linear.h"

#include <vector>

#include "core/schedule/schedule.h"
#include "cpu/elementwise.h"
#include "cpu/quant/products.h"

namespace brazen::cpu {
namespace {

using op::FusedLinear;

/// A norm or a sum over experts would be no faster here than as a step of its own.
bool supports(const Step& step, const Bindings& bound) {
  const auto& plan = static_cast<const FusedLinear&>(*step.plan);
  for (const FusedLinear::Stage& stage : plan.stages) {
    for (const FusedLinear::Operand& operand : stage.operands) {
      if (operand.kind != FusedLinear::Operand::Kind::broadcast) return false;
    }
  }
  return !plan.norm && !plan.after_sum && bound.dtype(plan.product) != float64;
}

/// An output with a product's shape, of which it may lack an axis of one row.
Tensor output_as(const Task& task, int output, const Shape& shape) {
  return task.output(output).view(shape, row_major_strides(shape));
}

/// Where a stage's product number `value` goes: to its output, or else to memory of its own.
Tensor place_of(const Task& task, const FusedLinear::Stage& stage, int value, const Shape& shape,
                Dtype dtype) {
  const auto store = std::ranges::find(stage.stores, value, &FusedLinear::Store::value);
  if (store != stage.stores.end()) return output_as(task, store->output, shape);
  // The program can overwrite its first input with its last value.
  const int last = stage.stores.back().output;
  const bool fits = value == 0 && task.output(last).dtype == dtype;
  return fits ? output_as(task, last, shape) : Tensor::empty(shape, dtype);
}

void run_stage(const Task& task, const FusedLinear::Stage& stage,
               std::span<const Target> products) {
  if (stage.program.code.empty()) return;
  SmallVector<const Tensor*, 8> inputs;
  for (const Target& product : products) inputs.push_back(&product.out);
  for (const FusedLinear::Operand& operand : stage.operands)
    inputs.push_back(&task.input(operand.input));
  Program program = stage.program;
  Tensor views[Program::kMaxOutputs];
  SmallVector<const Tensor*, Program::kMaxOutputs> outputs;
  // The last value is stored last, and is a program's first output.
  for (auto store = stage.stores.rbegin(); store != stage.stores.rend(); ++store) {
    if (store->value < std::ssize(products)) break;
    if (!outputs.empty()) program.more_outputs.push_back(store->value);
    views[outputs.size()] = output_as(task, store->output, products[0].out.shape);
    outputs.push_back(&views[outputs.size()]);
  }
  run_program(program, inputs, outputs);
}

void fused_linear_kernel(Task& task) {
  const auto& plan = task.plan<FusedLinear>();
  const Bindings& bound = task.bound();
  const auto params = bound.params<op::QuantizedMatmulParams>(plan.product);
  for (int output = 0; output < task.output_count(); ++output) task.allocate(output);

  const size_t in_stage = plan.weights.size() / plan.stages.size();
  std::vector<Target> targets;
  targets.reserve(plan.weights.size());
  for (size_t i = 0; i < plan.weights.size(); ++i) {
    Weights w(quant::formats()[params.format], task, plan.weights[i]);
    Shape shape = bound.shape(plan.product);
    shape.back() = w.rows();
    targets.push_back(
        {std::move(w), place_of(task, plan.stages[i / in_stage], static_cast<int>(i % in_stage),
                                shape, bound.dtype(plan.product))});
  }
  const Tensor& x = task.input(plan.x);
  if (plan.rhs == FusedLinear::kNone) {
    multiply(x, targets, params);
  } else {
    const Tensor* lhs = plan.lhs != FusedLinear::kNone ? &task.input(plan.lhs) : nullptr;
    multiply_gathered(x, targets, params, lhs, task.input(plan.rhs));
  }
  for (size_t i = 0; i < plan.stages.size(); ++i)
    run_stage(task, plan.stages[i], {&targets[i * in_stage], in_stage});
}

const RegisterSupport kSupport(op::kFusedLinear, DeviceType::cpu, supports);
const RegisterKernel kFusedLinear(op::kFusedLinear, DeviceType::cpu, fused_linear_kernel);

}  // namespace
}  // namespace brazen::cpu
