// The pattern for chains of elementwise ops. Each op's result is rounded as if it had been stored,
// so this never changes a bit.

#include <algorithm>

#include "core/ops/graph.h"
#include "core/patterns/limits.h"
#include "core/patterns/patterns.h"

namespace brazen {
namespace {

/// A value that the members read, and that is not one of them.
struct Input {
  int32_t vertex;
  bool has_root_shape;
};
using GroupInputs = SmallVector<Input, Program::kMaxInputs + 2>;

/// Puts a new member's inputs in its place.
void replace(const Dag& dag, const Input& member, GroupInputs& inputs) {
  if (const Input* own = std::ranges::find(inputs, member.vertex, &Input::vertex);
      own != inputs.end()) {
    inputs.erase(own);
  }
  int same_shape = member.has_root_shape ? dag[member.vertex].same_shape : 0;
  for (const int32_t vertex : dag.inputs(member.vertex)) {
    if (std::ranges::find(inputs, vertex, &Input::vertex) == inputs.end()) {
      inputs.push_back({vertex, (same_shape & 1) != 0});
    }
    same_shape >>= 1;
  }
}

void try_to_join(const Dag& dag, const Input& candidate, Group& group, GroupInputs& inputs) {
  const Vertex &vertex = dag[candidate.vertex], &root = dag[group.members[0]];
  // A value that the group broadcasts would be computed many times over.
  if (vertex.op != &op::kElementwise || vertex.device != root.device ||
      vertex.size_class != root.size_class) {
    return;
  }
  const Group::Role role = group.role_of(candidate.vertex);
  const bool can_be_stored =
      candidate.has_root_shape && group.results.size() < Program::kMaxOutputs;
  if (role == Group::Role::none || (role == Group::Role::result && !can_be_stored)) return;
  GroupInputs joined = inputs;
  replace(dag, candidate, joined);
  if (!fits_a_kernel(dag, joined, &Input::vertex)) return;
  inputs = std::move(joined);
  group.add(candidate.vertex, role);
}

Program program_of(const Dag& dag, const Group& group) {
  const auto number_of = [&](int32_t vertex) {
    const Step::Operand* operand = std::ranges::find(group.operands, vertex, &Step::Operand::slot);
    if (operand != group.operands.end()) return static_cast<int>(operand - group.operands.begin());
    const auto later_members = group.members.end() - std::ranges::find(group.members, vertex);
    return static_cast<int>(group.operands.size() + later_members - 1);
  };
  Program program;
  for (size_t i = group.members.size(); i-- > 0;) {
    const int32_t member = group.members[i];
    Program::Instruction instruction{dag[member].function, dag[member].dtype, 0, {}};
    for (const int32_t input : dag.inputs(member)) {
      instruction.operands[instruction.arity++] = number_of(input);
    }
    program.code.push_back(instruction);
  }
  for (size_t i = 1; i < group.results.size(); ++i) {
    program.more_outputs.push_back(number_of(group.results[i]));
  }
  return program;
}

}  // namespace

bool match_elementwise(const Rewriter& graph, Group& group) {
  const Dag& dag = graph.dag;
  const int32_t root = group.members[0];
  if (dag[root].op != &op::kElementwise) return false;
  GroupInputs inputs;
  replace(dag, {root, true}, inputs);
  // The latest input goes first, so that its users have had their turn.
  const size_t most = rewrites_are_on() ? Program::kMaxInstructions : 1;
  for (int32_t tried = root; group.members.size() < most;) {
    Input next{-1, false};
    for (const Input& input : inputs) {
      if (input.vertex < tried && input.vertex > next.vertex) next = input;
    }
    if (next.vertex < 0) break;
    try_to_join(dag, next, group, inputs);
    tried = next.vertex;
  }

  // Outputs take the memory of the first inputs that are spent. If those are the evaluated ones, an
  // optimizer's state stays at the same addresses, and its launches can be replayed.
  for (const bool is_evaluated : {true, false}) {
    for (const Input& input : inputs) {
      if ((dag[input.vertex].op == nullptr) == is_evaluated) {
        group.operands.push_back({input.vertex, 0});
      }
    }
  }
  group.program = program_of(dag, group);
  return true;
}

}  // namespace brazen
