#include "core/schedule/schedule.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/ops/distributed.h"
#include "core/ops/paged.h"
#include "core/schedule/ops.h"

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

/// Grows a group by the first pattern that matches, if any does, and gives its step's op.
const Op& match(const Rewriter& graph, Group& group) {
  const int32_t root = group.root();
  const Vertex& vertex = graph.dag[root];
  for (const Pattern& pattern : patterns()) {
    // An op that is a pattern's own always needs its rewrite, if only to fall back to the CPU.
    if (&pattern.op == vertex.op && pattern.match(graph, group)) return pattern.op;
    if (!rewrites_are_on() || pattern.op.kernels[static_cast<int>(vertex.device)] == nullptr) {
      continue;
    }
    if (pattern.match(graph, group) && graph.accepts(pattern.op, group)) return pattern.op;
    group = Group(graph, root);
  }
  for (const int32_t input : graph.dag.inputs(root)) group.operands.push_back({input, 0});
  return *vertex.op;
}

}  // namespace

Schedule::Schedule(const Dag& dag, const Bindings& bound)
    : slot_count(dag.size()), step_of(dag.size(), -1) {
  rewrite(dag, bound);
  order_steps(dag, steps, step_of);
  add_transfers(dag);
  count_references(dag);
  uses_accelerator =
      std::ranges::any_of(steps, [](const Step& step) { return step.device != DeviceType::cpu; });
  // A write may be a member of a rewrite's step.
  for (int32_t vertex = 0; vertex < dag.size(); ++vertex)
    writes_pages |= dag[vertex].op == &op::kWritePages && step_of[vertex] >= 0;
}

bool Schedule::serves(const Bindings& bound) const {
  // In order, since a question may count on the answers before it.
  return std::ranges::all_of(
      guards_, [&](const Guard& guard) { return guard.question(bound) == guard.answer; });
}

void Schedule::rewrite(const Dag& dag, const Bindings& bound) {
  Rewriter graph(dag, bound, guards_);
  std::vector<Entry> made;  // Mostly from the last to the first.
  std::vector<double> times;
  for (int32_t root = dag.size(); root-- > 0;) {
    if (dag[root].op == nullptr && !graph.users(root).empty()) arguments.push_back(root);
    if (!graph.is_free(root)) continue;
    Group group(graph, root);
    const Op& op = match(graph, group);
    times.push_back(graph.take(group));
    for (const int32_t member : group.members) step_of[member] = static_cast<int32_t>(made.size());
    Entry& step = made.emplace_back(Entry{group.step(op)});
    if (group.program) step.program = &programs_.emplace_back(std::move(*group.program));
    if (&op != dag[root].op) step.members.assign(group.members.begin(), group.members.end());
    std::ranges::sort(step.members);
  }
  std::ranges::reverse(arguments);

  std::vector<int32_t> order(made.size()), places(made.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t index) { return times[index]; });
  steps.reserve(made.size());
  for (const int32_t index : order) {
    places[index] = static_cast<int32_t>(steps.size());
    steps.push_back(std::move(made[index]));
  }
  for (int32_t& index : step_of) {
    if (index >= 0) index = places[index];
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
  is_pinned.resize(slot_count);
  for (int32_t slot = 0; slot < slot_count; ++slot) {
    const bool is_vertex = slot < dag.size(), has_node = is_vertex && dag[slot].has_node;
    // The call that such a result belongs to takes it when the run ends.
    if (last_reader[slot] < 0 || (is_vertex && !has_node && dag[slot].is_held)) {
      last_reader[slot] = -1;
      continue;
    }
    if (has_node) pinned.push_back(slot);
    is_pinned[slot] = has_node;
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
