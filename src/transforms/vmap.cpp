// Batching: the function is traced on one example's shapes, and each op is then applied to the
// batch, whose axis is always the first.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/shape.h"
#include "core/system/system.h"
#include "transforms/tape.h"

namespace brazen {
namespace {

/// For an op that has no rule of its own.
Arrays apply_to_each(const Tape::Instruction& instruction, const Batch& batch) {
  require_room_for_nodes("vmap", batch.size);
  std::vector<Arrays> parts(instruction.results.size());
  Tape::Instruction alone = instruction;
  alone.first_result = 0;
  for (int64_t entry = 0; entry < batch.size; ++entry) {
    Inputs inputs = batch.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (batch.batched[i]) inputs[i] = squeeze(slice_axis(inputs[i], 0, entry, entry + 1), 0);
    }
    std::vector<OptionalArray> results(parts.size());
    apply(alone, std::move(inputs), results);
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(*results[i]);
  }
  Arrays outputs;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Spec& spec = instruction.results[i];
    outputs.push_back(batch.size > 0 ? stack(parts[i]) : zeros(join({0}, spec.shape), spec.dtype));
  }
  return outputs;
}

Arrays apply_to_batch(const Recording& recording, const Tape::Instruction& instruction,
                      const Batch& batch) {
  const RecordedCall step(recording, instruction);
  if (step.rules().vmap != nullptr) return step.rules().vmap(step.call(), batch);
  if (step.rules().composite == nullptr) return apply_to_each(instruction, batch);
  BatchAxes axes;
  for (const bool batched : batch.batched)
    axes.push_back(batched ? std::optional(0) : std::nullopt);
  return vmap(step.composite_of(InputMask(axes.size(), true)),
              Arrays(batch.inputs.begin(), batch.inputs.end()), axes, {});
}

/// Gives every value of the recording, with the batch axis on those that depend on its inputs.
std::vector<OptionalArray> run_batch(const Recording& recording, const Arrays& inputs,
                                     std::vector<bool>& batched) {
  const Tape& tape = recording.tape;
  std::vector<OptionalArray> values = tape.initial_values(inputs);
  batched.assign(tape.value_count, true);
  for (const Tape::Constant& constant : tape.constants) batched[constant.number] = false;

  for (const Tape::Instruction& instruction : tape.code) {
    Batch batch{inputs[0].shape(0), pick<Inputs>(values, instruction.operands), {}};
    for (const int32_t operand : instruction.operands) batch.batched.push_back(batched[operand]);
    const Arrays results = apply_to_batch(recording, instruction, batch);
    for (size_t i = 0; i < instruction.results.size(); ++i) {
      const Shape expected = join({batch.size}, instruction.results[i].shape);
      if (i >= results.size() || results[i].shape() != expected) {
        fail("vmap", "The rule for ", instruction.op->name, " must give shape ", expected,
             " for output ", i, ", with the batch axis first.");
      }
      values[instruction.first_result + i] = results[i];
    }
  }
  return values;
}

std::optional<int> axis_for(const BatchAxes& axes, size_t index, size_t count,
                            std::string_view what) {
  if (axes.empty()) return 0;
  if (axes.size() != count)
    fail("vmap", "There are ", axes.size(), " axes for ", count, " ", what, ".");
  return axes[index];
}

void require_axis(int axis, const array& a) {
  if (axis < -a.ndim() || axis >= a.ndim()) {
    fail<std::out_of_range>("vmap", "Shape ", a.shape(), " has no axis ", axis, " for the batch.");
  }
}

}  // namespace

Arrays vmap(const Function& function, const Arrays& inputs, const BatchAxes& in_axes,
            const BatchAxes& out_axes) {
  const Trace trace;
  Arrays arguments = inputs;
  Arrays batches;
  Arrays examples;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int> axis = axis_for(in_axes, i, inputs.size(), "inputs");
    if (!axis) continue;
    require_axis(*axis, inputs[i]);
    batches.push_back(moveaxis(inputs[i], *axis, 0));
    if (batches.back().shape(0) != batches[0].shape(0)) {
      fail("vmap", "The batch axes have different lengths: ", batches[0].shape(0), " and ",
           batches.back().shape(0), ".");
    }
    arguments[i] = trace.placeholder(dims(batches.back().shape(), 1), inputs[i].dtype());
    examples.push_back(arguments[i]);
  }
  if (batches.empty()) fail("vmap", "At least one input must have a batch axis.");

  const Recording recording = record(trace, examples, function(arguments));
  std::vector<bool> batched;
  Arrays outputs = pick<Arrays>(run_batch(recording, batches, batched), recording.tape.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<int> axis = axis_for(out_axes, i, outputs.size(), "outputs");
    const bool varies = batched[recording.tape.outputs[i]];
    if (!axis && varies)
      fail("vmap", "Output ", i, " varies across the batch, so it needs an axis.");
    if (!axis) continue;
    if (!varies)
      outputs[i] = broadcast_to(outputs[i], join({batches[0].shape(0)}, outputs[i].shape()));
    require_axis(*axis, outputs[i]);
    outputs[i] = moveaxis(outputs[i], 0, *axis);
  }
  return outputs;
}

Function vmap(Function function, BatchAxes in_axes, BatchAxes out_axes) {
  return [function = std::move(function), in_axes = std::move(in_axes),
          out_axes = std::move(out_axes)](const Arrays& inputs) {
    return vmap(function, inputs, in_axes, out_axes);
  };
}

}  // namespace brazen
