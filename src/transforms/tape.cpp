#include "transforms/tape.h"

#include <algorithm>
#include <unordered_map>

#include "core/graph/walk.h"
#include "core/ops/distributed.h"
#include "core/ops/graph.h"
#include "core/ops/quantized.h"
#include "core/ops/shape.h"
#include "core/runtime/engine.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

// Keeping a value this small costs less than building and computing it on every call.
constexpr int64_t kFoldedBytes = 4096;

class Recorder {
 public:
  Recorder(const Trace& trace, const Arrays& inputs, Invariants invariants)
      : trace_(trace), invariants_(invariants) {
    for (const array& input : inputs) seen_[input.node()] = {add_value(input), true};
    result_.tape.input_count = result_.tape.value_count;
  }

  Recording finish(const Arrays& outputs) {
    for (const array& output : outputs) {
      read(output.node());
      result_.tape.outputs.push_back(number_of(output));
    }
    return std::move(result_);
  }

  void read(Node* root) {
    walker_.walk(
        root, [this](Node* node) { return enters(*node); }, [this](Node* node) { visit(*node); });
  }

  std::vector<Node*> collectives() const { return collectives_; }

 private:
  struct Seen {
    int32_t number = -1;  // For a tuple, its first output's. Unset for a constant that is unused.
    bool varies = false;
    bool computed = false;  // By an instruction.
  };

  bool enters(const Node& node) const {
    const bool pending =
        invariants_ == Invariants::recorded && trace_.is_older_than(node) && !node.is_available();
    return (pending || trace_.may_contain(node)) && node.op != &op::kPlaceholder &&
           !seen_.contains(&node);
  }

  int32_t add_value(const array& value) {
    result_.values.emplace_back(value);
    return result_.tape.value_count++;
  }

  int32_t number_of(const array& value) {
    Seen& seen = seen_[value.node()];
    if (seen.number < 0) {
      seen.number = add_value(value);
      result_.tape.constants.push_back({seen.number, value});
    }
    return seen.number;
  }

  bool is_worth_recording(const Node& node) const {
    if (node.op == &op::kCollective) return invariants_ == Invariants::recorded;
    int64_t bytes = node.value.nbytes();
    for (const Tensor& output : node.tuple) bytes = std::max(bytes, output.nbytes());
    return invariants_ == Invariants::recorded && !node.params.payload && bytes > kFoldedBytes;
  }

  /// Records indices that only count, however few they are. The rewrite for experts looks for
  /// those, and never computes them.
  void keep_range(Node& indices) {
    const auto is_folded = [&](const Node& node) {
      return invariants_ == Invariants::recorded && trace_.is_older_than(node) &&
             !node.is_available() && seen_[&node].number < 0;
    };
    if (!is_folded(indices)) return;
    Node& range = indices.op == &op::kReshape ? *indices.inputs[0].node() : indices;
    if (range.op != &op::kArange || !is_folded(range)) return;
    seen_[&range] = {add_instruction(range, false), false, true};
    if (&range != &indices) seen_[&indices] = {add_instruction(indices, false), false, true};
  }

  void visit(Node& node) {
    Seen seen;
    if (node.op == &op::kCollective) collectives_.push_back(&node);
    if (node.op == &op::kProjection) {
      seen = seen_[node.inputs[0].node()];
      if (seen.number >= 0) {
        seen.number += static_cast<int32_t>(node.params.as<op::ProjectionParams>().index);
      }
    } else {
      for (const array& handle : node.inputs) {
        const Seen& input = seen_[handle.node()];
        seen.varies |= input.varies;
        seen.computed |= input.computed;  // As a constant, a small view would keep its large input.
      }
      seen.computed |= seen.varies || is_worth_recording(node);
      if (seen.computed && node.op == &op::kGatherQMM) keep_range(*node.inputs[1].node());
      if (seen.computed) seen.number = add_instruction(node, seen.varies);
    }
    seen_[&node] = seen;
  }

  int32_t add_instruction(Node& node, bool varies) {
    Tape::Instruction instruction{
        .op = node.op, .params = node.params, .stream = node.stream, .varies = varies};
    for (const array& input : node.inputs) instruction.operands.push_back(number_of(input));
    instruction.first_result = result_.tape.value_count;
    // Rules need all of a tuple's outputs, even those that the function dropped.
    const array handle = array::share(&node);
    for (const array& output : node.tuple.empty() ? Arrays{handle} : project(handle)) {
      instruction.results.push_back({free_shape(output), output.dtype()});
      add_value(output);
    }
    result_.tape.code.push_back(std::move(instruction));
    return result_.tape.code.back().first_result;
  }

  const Trace& trace_;
  Invariants invariants_;
  std::unordered_map<const Node*, Seen> seen_;
  Walker walker_;
  std::vector<Node*> collectives_;
  Recording result_;
};

/// Collectives run in the order in which they are built, so a replay must keep that order.
Recording read_graph(const Trace& trace, const Arrays& inputs, const Arrays& outputs,
                     Invariants invariants) {
  Recorder depth_first(trace, inputs, invariants);
  Recording recording = depth_first.finish(outputs);
  std::vector<Node*> collectives = depth_first.collectives();
  if (std::ranges::is_sorted(collectives, {}, &Node::sequence)) return recording;
  std::ranges::sort(collectives, {}, &Node::sequence);
  Recorder by_age(trace, inputs, invariants);
  for (Node* node : collectives) by_age.read(node);
  return by_age.finish(outputs);
}

Inputs results_of(const Recording& recording, const Tape::Instruction& instruction) {
  Inputs results;
  for (size_t i = 0; i < instruction.results.size(); ++i) {
    results.push_back(*recording.values[instruction.first_result + i]);
  }
  return results;
}

}  // namespace

Recording record(const Trace& trace, const Arrays& inputs, const Arrays& outputs,
                 Invariants invariants) {
  if (invariants == Invariants::constant) return read_graph(trace, inputs, outputs, invariants);
  // Nodes outside the trace lose their inputs when they are evaluated.
  Recording recording;
  with_graph_at_rest([&] { recording = read_graph(trace, inputs, outputs, invariants); });
  return recording;
}

void apply(const Tape::Instruction& instruction, Inputs operands,
           std::vector<OptionalArray>& values) {
  const StreamScope scope(instruction.stream);
  const Op& op = *instruction.op;
  const std::string_view name = label_of(op, instruction.params);
  const Spec& requested = instruction.results[0];
  if (instruction.results.size() == 1) {
    values[instruction.first_result] =
        apply_op(name, op, std::move(operands), Params(instruction.params), requested);
    return;
  }
  std::ranges::move(
      apply_tuple(name, op, std::move(operands), Params(instruction.params), requested),
      values.begin() + instruction.first_result);
}

std::string_view label_of(const Op& op, const Params& params) {
  if (&op != &op::kElementwise) return op.name;
  const int64_t function = params.as<op::ElementwiseParams>().function;
  return function >= 0 && function < scalar::kFunctionCount ? scalar::kSignatures[function].name
                                                            : op.name;
}

std::vector<OptionalArray> Tape::initial_values(const Arrays& inputs) const {
  std::vector<OptionalArray> values(inputs.begin(), inputs.end());
  values.resize(value_count);
  for (const Constant& constant : constants) values[constant.number] = constant.value;
  return values;
}

Arrays Tape::replay(const Arrays& inputs) const {
  std::vector<OptionalArray> values = initial_values(inputs);
  for (const Instruction& instruction : code) {
    apply(instruction, pick<Inputs>(values, instruction.operands), values);
  }
  return pick<Arrays>(values, outputs);
}

Specs Tape::Instruction::infer(std::span<const Spec> values) const {
  SmallVector<const Spec*, 8> inputs;
  for (const int32_t operand : operands) inputs.push_back(&values[operand]);
  return brazen::infer({InputSpecs(inputs), label_of(*op, params), *op, params, results[0]});
}

Tape Tape::with_shapes(std::span<const Spec> inputs) const {
  std::vector<Spec> values(inputs.begin(), inputs.end());
  values.resize(value_count);
  for (const auto& [number, value] : constants) values[number] = {free_shape(value), value.dtype()};
  Tape tape = *this;
  for (Instruction& instruction : tape.code) {
    const Specs results = instruction.infer(values);
    for (const Spec& result : results) checked_size(instruction.op->name, result.shape);
    std::ranges::copy(results, instruction.results.begin());
    std::ranges::copy(results, values.begin() + instruction.first_result);
  }
  return tape;
}

bool Tape::fixes_lengths() const {
  return std::ranges::any_of(code, [](const Instruction& instruction) {
    return instruction.varies && instruction.op->rules->fixes_lengths;
  });
}

RecordedCall::RecordedCall(const Recording& recording, const Tape::Instruction& instruction)
    : scope_(instruction.stream),
      inputs_(pick<Inputs>(recording.values, instruction.operands)),
      outputs_(results_of(recording, instruction)),
      call_{*instruction.op, instruction.params, inputs_, outputs_} {}

Function RecordedCall::composite_of(const InputMask& chosen) const {
  return [this, chosen](const Arrays& replacements) {
    Arrays inputs(inputs_.begin(), inputs_.end());
    auto next = replacements.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (chosen[i]) inputs[i] = *next++;
    }
    return rules().composite(call_, inputs);
  };
}

Arrays RecordedCall::inputs_in(const InputMask& chosen) const {
  Arrays inputs;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (chosen[i]) inputs.push_back(inputs_[i]);
  }
  return inputs;
}

}  // namespace brazen
