#include "transforms/callable.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <tuple>

#include "brazen/storage.h"
#include "core/ops/distributed.h"
#include "core/ops/graph.h"
#include "core/ops/shape.h"

namespace brazen {
namespace {

// Enough for every padded length of a training run, while a function that meets ever new shapes
// cannot grow without bound.
constexpr size_t kMaxCallables = 256;

Spec spec_of_input(const array& a) { return {free_shape(a), a.dtype()}; }

/// A scalar's dtype, bytes and device.
using Number = std::tuple<Dtype, uint64_t, DeviceType>;

/// Empty unless the array is a scalar on the host whose value is known and final.
std::optional<Number> number_in(const array& a) {
  const Tensor& value = a.node()->value;
  if (a.ndim() != 0 || !a.is_available() || value.buffer || may_change(a)) return std::nullopt;
  uint64_t bytes = 0;
  std::memcpy(&bytes, value.data, value.itemsize());
  return Number{a.dtype(), bytes, origin_of(a)};
}

/// The vertex that has an instruction's value already, or -1. Derivatives leave many such.
int32_t equal_vertex(const Tape::Instruction& instruction, std::span<const int32_t> inputs,
                     const Subgraph& subgraph) {
  const Op* op = instruction.op;
  if ((op == &op::kIdentity || op == &op::kStopGradient) && inputs.size() == 1) return inputs[0];
  if (op != &op::kTranspose || subgraph.dag[inputs[0]].op != op) return -1;
  const auto &outer = instruction.params.words,
             &inner = subgraph.instructions[inputs[0]].params.words;
  for (size_t axis = 0; axis < outer.size(); ++axis) {
    if (inner[outer[axis]] != static_cast<int64_t>(axis)) return -1;
  }
  return subgraph.dag.inputs(inputs[0])[0];
}

/// Adds an instruction, and notes the vertex of each of its results.
void add_instruction(const Tape::Instruction& instruction, bool is_output, Subgraph& subgraph,
                     std::vector<int32_t>& vertices) {
  std::vector<int32_t> inputs;
  for (const int32_t operand : instruction.operands) inputs.push_back(vertices[operand]);
  // An output belongs to its instruction's device, wherever its input is.
  if (const int32_t equal = is_output ? -1 : equal_vertex(instruction, inputs, subgraph);
      equal >= 0) {
    vertices[instruction.first_result] = equal;
    return;
  }
  Subgraph::Instruction body{instruction.params, instruction.stream};
  if (instruction.results.size() == 1) {
    const Spec& spec = instruction.results[0];
    body.shape = spec.shape;
    vertices[instruction.first_result] = subgraph.add(*instruction.op, spec.dtype, body, inputs);
    return;
  }
  for (const Spec& spec : instruction.results) {
    body.tuple.push_back({.dtype = spec.dtype, .shape = spec.shape});
  }
  const int32_t tuple[] = {subgraph.add(*instruction.op, bool_, body, inputs)};
  for (int64_t i = 0; i < std::ssize(body.tuple); ++i) {
    vertices[instruction.first_result + i] = subgraph.add(
        op::kProjection, body.tuple[i].dtype,
        {Params::of(op::ProjectionParams{i}), instruction.stream, body.tuple[i].shape}, tuple);
  }
}

}  // namespace

Callable::Callable(Tape tape, const Arrays& examples, std::shared_ptr<const void> notes)
    : tape_(std::move(tape)), notes_(std::move(notes)) {
  // Ranks agree on the order of collectives by the order in which their nodes were made.
  const auto is_collective = [](const Tape::Instruction& each) {
    return each.op == &op::kCollective;
  };
  if (tape_.code.empty() || std::ranges::any_of(tape_.code, is_collective)) return;

  Subgraph& subgraph = *(subgraph_ = std::make_shared<Subgraph>());
  std::vector<int32_t> vertices(tape_.value_count);
  for (int32_t i = 0; i < tape_.input_count; ++i) {
    vertices[i] = subgraph.add_input(spec_of_input(examples[i]));
  }
  // An optimizer brings the same few numbers for each parameter, and each argument costs a call.
  std::map<Number, int32_t> numbers;
  for (const auto& [place, value] : tape_.constants) {
    vertices[place] = subgraph.input_count;
    if (const auto number = number_in(value)) {
      vertices[place] = numbers.try_emplace(*number, subgraph.input_count).first->second;
    }
    if (vertices[place] != subgraph.input_count) continue;
    subgraph.add_input(spec_of_input(value));
    constants_.push_back(value);
  }
  std::vector<bool> is_output(tape_.value_count);
  for (const int32_t output : tape_.outputs) is_output[output] = true;
  for (const Tape::Instruction& instruction : tape_.code) {
    add_instruction(instruction, is_output[instruction.first_result], subgraph, vertices);
  }

  std::vector<int32_t> places(subgraph.dag.size(), -1);
  is_returned_.resize(subgraph.input_count);
  for (const int32_t output : tape_.outputs) {
    const int32_t vertex = vertices[output];
    if (vertex < subgraph.input_count) is_returned_[vertex] = true;
    const bool is_new = vertex >= subgraph.input_count && places[vertex] < 0;
    repeats_results_ |= vertex >= subgraph.input_count && !is_new;
    if (is_new) {
      places[vertex] = subgraph.input_count + static_cast<int32_t>(subgraph.results.size());
      subgraph.results.push_back(vertex);
    }
    outputs_.push_back(vertex < subgraph.input_count ? vertex : places[vertex]);
  }
}

Arrays Callable::operator()(Arrays inputs) const {
  if (!subgraph_ || is_any_trace_open()) return tape_.replay(inputs);
  Inputs arguments;
  arguments.reserve(subgraph_->input_count);
  // Counting references is atomic, and would be a tenth of a small training step.
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.push_back(is_returned_[i] ? array(inputs[i]) : std::move(inputs[i]));
  }
  for (const array& constant : constants_) arguments.push_back(constant);
  Arrays results = call(subgraph_, std::move(arguments));

  Arrays outputs;
  outputs.reserve(outputs_.size());
  for (const int32_t place : outputs_) {
    if (place < subgraph_->input_count) {
      const int32_t constant = place - tape_.input_count;
      outputs.push_back(constant < 0 ? inputs[place] : constants_[constant]);
    } else {
      array& result = results[place - subgraph_->input_count];
      outputs.push_back(repeats_results_ ? array(result) : std::move(result));
    }
  }
  return outputs;
}

Callable Callable::with_shapes_of(const Arrays& inputs) const {
  return {tape_.with_shapes(specs_of(inputs)), inputs, notes_};
}

std::shared_ptr<const Callable> Callables::find(const std::string& key) {
  const std::lock_guard guard(lock_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.callable;
}

std::shared_ptr<const Callable> Callables::store(const std::string& key, Callable callable) {
  // These are dropped after the lock, since notes may run any code.
  auto stored = std::make_shared<const Callable>(std::move(callable));
  std::shared_ptr<const Callable> evicted;
  const std::lock_guard guard(lock_);
  if (entries_.size() >= kMaxCallables) {
    const auto oldest = std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    evicted = std::move(oldest->second.callable);
    entries_.erase(oldest);
  }
  entries_.try_emplace(key, Entry{stored, ++uses_});
  return stored;
}

std::vector<Spec> specs_of(const Arrays& arrays) {
  std::vector<Spec> specs;
  specs.reserve(arrays.size());
  for (const array& a : arrays) specs.push_back(spec_of_input(a));
  return specs;
}

void append_number(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void append_lengths(std::string& key, const Arrays& inputs) {
  key += '=';
  for (const array& input : inputs) {
    const Shape& shape = input.shape();
    key.append(reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(int64_t));
  }
}

}  // namespace brazen
