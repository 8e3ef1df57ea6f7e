#include "core/schedule/schedule.h"

#include <algorithm>
#include <unordered_map>

#include "core/ops/distributed.h"
#include "core/schedule/ops.h"
#include "core/schedule/patterns.h"

namespace brazen {
namespace {

DeviceType kernel_device(const Op& op, DeviceType wanted) {
  return op.kernels[static_cast<int>(wanted)] != nullptr ? wanted : DeviceType::cpu;
}

/// How many of a step's first operands its kernel surely reads on its own device.
size_t operands_read(const Step& step) {
  if (step.op == &op::kProjection || step.op == &op::kCollective) return 0;
  return step.op == &op::kIdentity ? 1 : step.operands.size();
}

}  // namespace

Schedule::Schedule(const Dag& dag) : slot_count(dag.size()), step_of(dag.size(), -1) {
  rewrite(dag);
  order_steps(dag, steps, step_of);
  add_transfers(dag);
  count_references(dag);
  uses_accelerator =
      std::ranges::any_of(steps, [](const Step& step) { return step.device != DeviceType::cpu; });
}

void Schedule::rewrite(const Dag& dag) {
  Rewriter graph(dag);
  for (int32_t root = dag.size(); root-- > 0;) {
    if (dag[root].op == nullptr && !graph.users(root).empty()) arguments.push_back(root);
    if (!graph.is_free(root)) continue;
    Entry& step = steps.emplace_back();
    step.device = dag[root].device;
    Group group(graph, root);
    const auto matched = std::ranges::find_if(patterns(), [&](const Pattern& pattern) {
      // An op that is a pattern's own always needs its rewrite, if only to fall back to the CPU.
      return (&pattern.op == dag[root].op ||
              kernel_device(pattern.op, step.device) == step.device) &&
             pattern.match(graph, group);
    });
    step.op = matched != patterns().end() ? &matched->op : dag[root].op;
    if (matched == patterns().end()) {
      for (const int32_t input : dag.inputs(root)) group.operands.push_back({input, 0});
    }
    step.operands = std::move(group.operands);
    step.results = std::move(group.results);
    if (group.program) step.program = &programs_.emplace_back(std::move(*group.program));
    for (const int32_t member : group.members) {
      graph.take(member);
      step_of[member] = static_cast<int32_t>(steps.size()) - 1;
    }
  }
  std::ranges::reverse(steps);
  std::ranges::reverse(arguments);
  for (int32_t& index : step_of) {
    if (index >= 0) index = static_cast<int32_t>(steps.size()) - 1 - index;
  }
}

/// A value of one element stays where it is, since kernels take a host scalar as an argument.
void Schedule::add_transfers(const Dag& dag) {
  const auto needs_transfer = [&](const Step& step, size_t operand) {
    const Vertex& value = dag[step.operands[operand].slot];
    const DeviceType home =
        value.op != nullptr ? kernel_device(*value.op, value.device) : value.device;
    return home != kernel_device(*step.op, step.device) && value.size_class != 1;
  };
  std::unordered_map<int32_t, int32_t> copies;
  std::vector<std::pair<size_t, Entry>> transfers;  // With the step that each goes before.
  for (size_t index = 0; index < steps.size(); ++index) {
    Entry& step = steps[index];
    for (size_t i = 0; i < operands_read(step); ++i) {
      if (!needs_transfer(step, i)) continue;
      int32_t& slot = step.operands[i].slot;
      const auto [copy, is_new] = copies.try_emplace(slot, slot_count);
      if (is_new) {
        const DeviceType device = kernel_device(*step.op, step.device);
        transfers.emplace_back(index, Entry{{&op::kTransfer, device, {{slot, 0}}, {slot_count++}}});
      }
      slot = copy->second;
    }
  }
  if (transfers.empty()) return;

  std::vector<Entry> merged;
  std::vector<int32_t> places;
  auto next = transfers.begin();
  for (Entry& step : steps) {
    for (; next != transfers.end() && next->first == places.size(); ++next) {
      merged.push_back(std::move(next->second));
    }
    places.push_back(static_cast<int32_t>(merged.size()));
    merged.push_back(std::move(step));
  }
  steps = std::move(merged);
  for (int32_t& index : step_of) {
    if (index >= 0) index = places[index];
  }
}

/// Works out which references end with each step, since a kernel may write over what has no others.
/// Those from a node to its inputs end with its step, and a pin with the last step that reads it.
void Schedule::count_references(const Dag& dag) {
  const auto operand_in = [](Entry& step, int32_t slot) {
    return std::ranges::find(step.operands, slot, &Step::Operand::slot);
  };
  std::vector<int32_t> last_reader(slot_count, -1);
  std::vector<bool> has_user(dag.size());
  bool has_calls = false;
  for (int32_t vertex = 0; vertex < dag.size(); ++vertex) {
    if (step_of[vertex] < 0) continue;
    Entry& step = steps[step_of[vertex]];
    size_t position = 0;
    has_calls |= dag[vertex].is_inlined;
    for (const int32_t input : dag.inputs(vertex)) {
      Step::Operand* operand = step.op == &op::kElementwise || step.op != dag[vertex].op
                                   ? operand_in(step, input)
                                   : &step.operands[position++];
      has_user[input] = true;
      if (dag[vertex].is_inlined) {
        last_reader[input] = std::max(last_reader[input], step_of[vertex]);
      } else if (operand != step.operands.end() && operand->slot == input) {
        ++operand->uses;
      }
    }
  }
  // An argument that its call turns out not to need could be dropped before it is computed.
  for (int32_t vertex = 0; vertex < dag.size() && has_calls; ++vertex) {
    if (dag[vertex].has_node && !has_user[vertex]) last_reader[vertex] = step_of[vertex];
  }
  for (int32_t index = 0; index < std::ssize(steps); ++index) {
    for (const Step::Operand& operand : steps[index].operands) {
      if (operand.slot >= dag.size()) last_reader[operand.slot] = index;
    }
  }

  std::vector<int32_t> times_read(slot_count);
  for (int32_t slot = 0; slot < slot_count; ++slot) {
    const bool is_vertex = slot < dag.size(), has_node = is_vertex && dag[slot].has_node;
    // The call that such a result belongs to takes it when the run ends.
    if (last_reader[slot] < 0 || (is_vertex && !has_node && dag[slot].is_held)) {
      last_reader[slot] = -1;
      continue;
    }
    if (has_node) pinned.push_back(slot);
    steps[last_reader[slot]].unpinned.push_back(slot);
  }
  for (int32_t index = 0; index < std::ssize(steps); ++index) {
    auto& operands = steps[index].operands;
    for (const Step::Operand& operand : operands) ++times_read[operand.slot];
    for (Step::Operand& operand : operands) {
      // An input that is given twice is still read as the other.
      if (last_reader[operand.slot] == index && times_read[operand.slot] == 1) ++operand.uses;
    }
    for (const Step::Operand& operand : operands) times_read[operand.slot] = 0;
  }
}

}  // namespace brazen
