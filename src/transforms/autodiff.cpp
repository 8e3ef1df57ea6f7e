// Reverse and forward differentiation: both run the function once, and then walk its tape.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/indexing.h"
#include "core/ops/shape.h"
#include "ops/indexing/partial_reads.h"
#include "ops/small_gradients.h"
#include "transforms/tape.h"

namespace brazen {
namespace {

using Instruction = Tape::Instruction;

bool is_linear_in(const Rules& rules, size_t input) {
  return ((rules.linear_inputs >> std::min<size_t>(input, 63)) & 1U) != 0;
}

/// Which operands of an instruction carry a derivative into its results.
template <class HasDerivative>
InputMask live_operands(const Instruction& instruction, const HasDerivative& has_derivative) {
  const Rules& rules = *instruction.op->rules;
  InputMask live;
  for (const int32_t operand : instruction.operands) {
    const bool passes = rules.linear_inputs == 0 || is_linear_in(rules, live.size());
    live.push_back(passes && !rules.zero_derivative && has_derivative(operand));
  }
  return live;
}

bool any_of(const InputMask& mask) { return std::ranges::find(mask, true) != mask.end(); }

/// Runs `function` on watched copies of `primals`, and records it.
std::pair<Arrays, Recording> watch(const Trace& trace, const Function& function,
                                   const Arrays& primals) {
  Arrays inputs;
  inputs.reserve(primals.size());
  for (const array& primal : primals) inputs.push_back(trace.watch(primal));
  Arrays outputs = function(inputs);
  Recording recording = record(trace, inputs, outputs);
  return {std::move(outputs), std::move(recording)};
}

/// Checks that there is a derivative with the shape of each array.
void require_matching(std::string_view op, const Arrays& derivatives, const Arrays& arrays,
                      std::string_view what) {
  if (derivatives.size() != arrays.size()) {
    fail(op, "There are ", derivatives.size(), " derivatives for ", arrays.size(), " ", what, "s.");
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (derivatives[i].shape() == arrays[i].shape()) continue;
    fail(op, "The derivative for ", what, " ", i, " has shape ", derivatives[i].shape(),
         ", but the ", what, " has shape ", arrays[i].shape(), ".");
  }
}

array or_zeros(const OptionalArray& derivative, const array& like) {
  return derivative ? *derivative : zeros_like(like);
}

/// A rule's cotangent, with the shape and dtype of its input.
array fit(const array& cotangent, const array& input) {
  const array total = sum_to_shape(cotangent, input.shape());
  if (total.dtype() == float32 && needs_small_gradients(input)) return narrow_gradient(total);
  return astype(total, input.dtype());
}

/// The cotangents of one call's inputs.
Derivatives pull_back(const RecordedCall& step, const Arrays& cotangents, const InputMask& wanted) {
  const Rules& rules = step.rules();
  if (rules.vjp != nullptr) return rules.vjp(step.call(), cotangents, wanted);
  if (rules.composite == nullptr) fail("grad", step.call().op.name, " has no derivative.");
  const Arrays found = vjp(step.composite_of(wanted), step.inputs_in(wanted), cotangents).second;
  Derivatives result;
  auto next = found.begin();
  for (const bool is_wanted : wanted)
    result.push_back(is_wanted ? OptionalArray(*next++) : std::nullopt);
  return result;
}

/// Adds the vjp of an op that reads a part of its first input to that input's `total`. False for
/// any other op.
bool add_in_place(const Call& call, const array& cotangent, array& total) {
  if (&call.op != &op::kSlice && &call.op != &op::kGather) return false;
  total = (&call.op == &op::kSlice ? add_slice_vjp : add_gather_vjp)(call, cotangent, total);
  return true;
}

/// The tangents of one call's outputs.
Derivatives push_forward(const RecordedCall& step, const Derivatives& tangents,
                         const InputMask& live) {
  const Rules& rules = step.rules();
  const Call& call = step.call();
  if (rules.jvp != nullptr) return rules.jvp(call, tangents);
  if (rules.linear_inputs != 0 && call.outputs.size() == 1) {
    Inputs inputs(call.inputs.begin(), call.inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_linear_in(rules, i)) inputs[i] = or_zeros(tangents[i], inputs[i]);
    }
    return {call.reapply(std::move(inputs))};
  }

  Arrays given;
  for (const OptionalArray& tangent : tangents) {
    if (tangent) given.push_back(*tangent);
  }
  Arrays found;
  if (rules.composite != nullptr) {
    found = jvp(step.composite_of(live), step.inputs_in(live), given).second;
  } else {
    // The vjp is linear in the cotangents, and its own vjp is therefore the jvp.
    const auto transposed = [&](const Arrays& cotangents) {
      const Derivatives pulled = pull_back(step, cotangents, live);
      Arrays result;
      for (size_t i = 0; i < live.size(); ++i) {
        if (live[i]) result.push_back(fit(or_zeros(pulled[i], call.inputs[i]), call.inputs[i]));
      }
      return result;
    };
    Arrays anywhere;
    for (const array& output : call.outputs) anywhere.push_back(zeros_like(output));
    found = vjp(transposed, anywhere, given).second;
  }
  return {found.begin(), found.end()};
}

/// Carries the cotangents of the first outputs back to the inputs.
Arrays backward(const Recording& recording, const Arrays& seeds) {
  const auto& [tape, values] = recording;
  std::vector<bool> differentiable(tape.value_count, false);
  std::fill_n(differentiable.begin(), tape.input_count, true);
  const auto wanted_by = [&](const Instruction& instruction) {
    return live_operands(instruction,
                         [&](int32_t number) -> bool { return differentiable[number]; });
  };
  for (const Instruction& instruction : tape.code) {
    std::fill_n(differentiable.begin() + instruction.first_result, instruction.results.size(),
                any_of(wanted_by(instruction)));
  }

  Derivatives sums(tape.value_count);
  const auto accumulate = [&](int32_t number, const array& cotangent) {
    const array term = fit(cotangent, *recording.values[number]);
    sums[number] = sums[number] ? add(*sums[number], term) : term;
  };
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (differentiable[tape.outputs[i]]) accumulate(tape.outputs[i], seeds[i]);
  }

  for (auto instruction = tape.code.rbegin(); instruction != tape.code.rend(); ++instruction) {
    const auto own =
        std::span(sums).subspan(instruction->first_result, instruction->results.size());
    if (std::ranges::none_of(own, &OptionalArray::has_value)) continue;
    const RecordedCall step(recording, *instruction);
    Arrays cotangents;
    for (size_t i = 0; i < own.size(); ++i)
      cotangents.push_back(or_zeros(own[i], step.call().outputs[i]));
    const InputMask wanted = wanted_by(*instruction);
    OptionalArray& total = sums[instruction->operands[0]];
    if (total && add_in_place(step.call(), cotangents[0], *total)) continue;
    const Derivatives pulled = pull_back(step, cotangents, wanted);
    for (size_t i = 0; i < std::min(wanted.size(), pulled.size()); ++i) {
      if (wanted[i] && pulled[i]) accumulate(instruction->operands[i], *pulled[i]);
    }
  }

  Arrays gradients;
  gradients.reserve(tape.input_count);
  for (int32_t i = 0; i < tape.input_count; ++i) gradients.push_back(or_zeros(sums[i], *values[i]));
  return gradients;
}

Arrays forward(const Recording& recording, const Arrays& seeds) {
  const auto& [tape, values] = recording;
  Derivatives tangents(tape.value_count);
  for (size_t i = 0; i < seeds.size(); ++i) tangents[i] = astype(seeds[i], values[i]->dtype());

  for (const Instruction& instruction : tape.code) {
    const InputMask live =
        live_operands(instruction, [&](int32_t number) { return tangents[number].has_value(); });
    if (!any_of(live)) continue;
    const RecordedCall step(recording, instruction);
    Derivatives given(live.size());
    for (size_t i = 0; i < live.size(); ++i) {
      if (live[i]) given[i] = tangents[instruction.operands[i]];
    }
    const Derivatives pushed = push_forward(step, given, live);
    for (size_t i = 0; i < pushed.size(); ++i) {
      if (!pushed[i]) continue;
      const Spec& spec = instruction.results[i];
      tangents[instruction.first_result + i] =
          broadcast_to(astype(*pushed[i], spec.dtype), spec.shape);
    }
  }

  Arrays result;
  result.reserve(tape.outputs.size());
  for (const int32_t number : tape.outputs)
    result.push_back(or_zeros(tangents[number], *values[number]));
  return result;
}

}  // namespace

std::pair<Arrays, Arrays> vjp(const Function& function, const Arrays& primals,
                              const Arrays& cotangents) {
  const Trace trace;
  const auto [outputs, recording] = watch(trace, function, primals);
  Arrays seeds = cotangents;
  // An output that comes straight from stop_gradient need not be given a cotangent.
  for (size_t i = 0; i < outputs.size() && i <= seeds.size() && seeds.size() < outputs.size();
       ++i) {
    const Node& node = *outputs[i].node();
    if (trace.may_contain(node) && node.op == &op::kStopGradient) {
      seeds.insert(seeds.begin() + static_cast<ptrdiff_t>(i), zeros_like(outputs[i]));
    }
  }
  require_matching("vjp", seeds, outputs, "output");
  return {outputs, backward(recording, seeds)};
}

std::pair<Arrays, Arrays> jvp(const Function& function, const Arrays& primals,
                              const Arrays& tangents) {
  require_matching("jvp", tangents, primals, "input");
  const Trace trace;
  const auto [outputs, recording] = watch(trace, function, primals);
  return {outputs, forward(recording, tangents)};
}

std::function<std::pair<Arrays, Arrays>(const Arrays&)> value_and_grad(Function function) {
  return [function = std::move(function)](const Arrays& primals) -> std::pair<Arrays, Arrays> {
    const Trace trace;
    const auto [outputs, recording] = watch(trace, function, primals);
    if (outputs.empty()) fail("grad", "The function must return a scalar, but returned nothing.");
    if (outputs[0].ndim() != 0) {
      fail("grad", "The function must return a scalar, but returned shape ", outputs[0].shape(),
           ".");
    }
    return {outputs, backward(recording, {scalar_like(1, outputs[0])})};
  };
}

Function grad(std::function<array(const Arrays&)> function) {
  const auto both = value_and_grad(
      [function = std::move(function)](const Arrays& inputs) { return Arrays{function(inputs)}; });
  return [both](const Arrays& primals) { return both(primals).second; };
}

std::function<array(const array&)> grad(std::function<array(const array&)> function) {
  const auto both = value_and_grad([function = std::move(function)](const Arrays& inputs) {
    return Arrays{function(inputs[0])};
  });
  return [both](const array& primal) { return both({primal}).second[0]; };
}

}  // namespace brazen
