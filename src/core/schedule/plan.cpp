#include "core/schedule/plan.h"

#include <algorithm>
#include <unordered_map>

#include "core/ops/distributed.h"
#include "core/ops/graph.h"
#include "core/ops/indexing.h"
#include "core/ops/shape.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

// All the inputs of a fused kernel are alive at once, so a long sum of large products must not
// become one kernel.
constexpr int64_t kLargeBytes = int64_t{1} << 20;
constexpr int32_t kMaxLargeInputs = 6;

// Below this many bytes of results in all, the order of steps cannot matter much to memory.
constexpr int64_t kReorderBytes = int64_t{64} << 20;

// Lists for more nodes than this take tens of megabytes, and are kept only while they are used.
constexpr size_t kKeptEntries = size_t{1} << 17;

bool is_elementwise(const Node& node) { return node.op == &op::kElementwise; }

bool is_large(const Node& node) { return node.value.nbytes() >= kLargeBytes; }

bool is_view(const Node& node) {
  const Op* op = node.op;
  return op == &op::kReshape || op == &op::kTranspose || op == &op::kBroadcast ||
         op == &op::kSlice || op == &op::kProjection || op == &op::kIdentity ||
         op == &op::kStopGradient;
}

bool writes_in_place(const Node& node) {
  return node.op == &op::kSliceUpdate || node.op == &op::kScatter;
}

/// The memory that evaluating a node is expected to take.
int64_t new_bytes(const Node& node) {
  if (is_view(node)) return 0;
  int64_t bytes = node.value.nbytes();
  for (const Tensor& output : node.tuple) bytes += output.nbytes();
  return std::min(bytes, INT64_MAX >> 24);  // Sums over a whole plan must not overflow.
}

}  // namespace

void Plan::make(std::span<const array> outputs) {
  if (entries_.capacity() > std::max(kKeptEntries, 4 * entries_.size())) *this = Plan();
  restart();
  for (const array& output : outputs) collect(output.node());
  order_collectives();
  form_groups();
  emit_steps();
  hoist_shrinking_steps();
  mark_slices_that_meet_writes();
  mark_lasting_steps();
}

void Plan::restart() {
  // One count for all plans, since nodes keep their marks. Only one plan is made at a time.
  static uint64_t visits = 0;
  visit_ = ++visits;
  entries_.clear();
  steps_.clear();
  operands_.clear();
  programs_.clear();
  collectives_.clear();
}

std::string Plan::describe(const Step& step) const {
  std::string text;
  if (const Program* chain = program(step)) {
    for (const Program::Instruction& instruction : chain->code) {
      const bool is_known =
          instruction.function >= 0 && instruction.function < scalar::kFunctionCount;
      text += cat(is_known ? scalar::kSignatures[instruction.function].name : "?", " ");
    }
  }
  const char* separator = "";
  const auto add = [&](const Tensor& tensor) {
    text += cat(std::exchange(separator, ", "), tensor.dtype, " ", tensor.shape);
  };
  const auto add_values = [&](const Node& node) {
    if (node.tuple.empty()) add(node.value);
    for (const Tensor& output : node.tuple) add(output);
  };
  for (const Task::Operand& operand : operands(step)) add_values(*operand.node);
  separator = " -> ";
  add_values(*step.node);
  return text;
}

void Plan::collect(Node* root) {
  const auto enter = [this](Node* node) {
    return node->marks.visit != visit_ && !node->is_available();
  };
  const auto finish = [this](Node* node) {
    node->marks.visit = visit_;
    node->marks.index = static_cast<int32_t>(entries_.size());
    entries_.push_back({node});
    if (node->op == &op::kCollective) collectives_.push_back(node);
  };
  walker_.walk(root, enter, finish);
}

/// Ranks' graphs differ, but their programs build collectives in one order. So before each one come
/// all that are older, which cannot depend on it. The rest keeps its place.
void Plan::order_collectives() {
  if (std::ranges::is_sorted(collectives_, {}, &Node::sequence)) return;
  std::vector<Node*> by_age = collectives_;
  std::ranges::sort(by_age, {}, &Node::sequence);
  const std::vector<Entry> depth_first = entries_;
  restart();
  auto next = by_age.begin();
  for (const Entry& entry : depth_first) {
    if (entry.node->op == &op::kCollective) {
      while (next != by_age.end() && (*next)->sequence < entry.node->sequence) collect(*next++);
    }
    collect(entry.node);
  }
}

/// An elementwise node joins a group if only that group can ever read it, so it is never stored.
bool Plan::try_to_join(Entry& entry, int32_t large_inputs) {
  const Node& node = *entry.node;
  if (entry.user_group < 0 || is_held(entry)) return false;
  Entry& group = entries_[entry.user_group];
  // A value that the group broadcasts would be computed many times over.
  if (!is_elementwise(*group.node) || group.node->value.size() != node.value.size() ||
      group.node->stream.device != node.stream.device) {
    return false;
  }
  const auto inputs = static_cast<int32_t>(group.inputs + node.inputs.size() - entry.uses);
  large_inputs += group.large_inputs - (is_large(node) ? entry.uses : 0);
  if (group.instructions == Program::kMaxInstructions || inputs > Program::kMaxInputs ||
      large_inputs > kMaxLargeInputs) {
    return false;
  }
  ++group.instructions;
  group.inputs = inputs;
  group.large_inputs = large_inputs;
  entry.group = entry.user_group;
  entry.next_member = std::exchange(group.first_member, node.marks.index);
  return true;
}

void Plan::form_groups() {
  // Users come first, so that a node's turn comes when all of its uses are known.
  for (auto index = static_cast<int32_t>(entries_.size()); index-- > 0;) {
    Entry& entry = entries_[index];
    const Node& node = *entry.node;
    entry.group = entry.first_member = index;
    if (is_elementwise(node)) {
      entry.instructions = 1;
      entry.inputs = static_cast<int32_t>(node.inputs.size());
      for (const array& input : node.inputs) {
        entry.large_inputs += entry_of(input.node()) != nullptr && is_large(*input.node());
      }
      try_to_join(entry, entry.large_inputs);
    }
    for (const array& handle : node.inputs) {
      if (Entry* input = entry_of(handle.node())) {
        const bool alone = input->uses++ == 0 || input->user_group == entry.group;
        input->user_group = alone ? entry.group : kSeveral;
      }
    }
  }
}

void Plan::emit_steps() {
  for (Entry& entry : entries_) {
    if (entry.group != entry.node->marks.index) continue;
    Step step{entry.node, static_cast<int32_t>(operands_.size()), 0, kNone};
    if (is_elementwise(*entry.node)) {
      step.program = static_cast<int32_t>(programs_.size());
      emit_program(entry);
    } else {
      for (const array& input : entry.node->inputs) operands_.push_back({input.node(), 1});
    }
    step.operand_count = static_cast<int32_t>(operands_.size()) - step.first_operand;
    entry.slot = static_cast<int32_t>(steps_.size());
    steps_.push_back(step);
  }
}

void Plan::emit_program(const Entry& last) {
  const auto first = static_cast<ptrdiff_t>(operands_.size());
  auto& code = programs_.emplace_back().code;
  for (int32_t index = last.first_member; index != kNone; index = entries_[index].next_member) {
    const Node& node = *entries_[index].node;
    Program::Instruction instruction{
        node.params.as<op::ElementwiseParams>().function, node.value.dtype, 0, {}};
    if (node.inputs.size() > std::size(instruction.operands)) {
      fail("eval", "An elementwise op has ", node.inputs.size(), " inputs.");
    }
    for (const array& handle : node.inputs) {
      int& operand = instruction.operands[instruction.arity++];
      if (const Entry* input = entry_of(handle.node()); input && input->group == last.group) {
        operand = ~input->slot;  // Renumbered below, when the number of inputs is known.
        continue;
      }
      auto found = std::ranges::find(operands_.begin() + first, operands_.end(), handle.node(),
                                     &Task::Operand::node);
      if (found == operands_.end()) found = operands_.insert(found, {handle.node(), 0});
      ++found->uses;
      operand = static_cast<int>(found - operands_.begin() - first);
    }
    entries_[index].slot = static_cast<int32_t>(code.size());
    code.push_back(instruction);
  }
  const auto input_count = static_cast<int>(std::ssize(operands_) - first);
  for (Program::Instruction& instruction : code) {
    for (int& operand : instruction.operands) {
      if (operand < 0) operand = input_count + ~operand;
    }
  }
}

/// Depth-first order computes nothing before it is needed, but it can leave a large value waiting
/// for a last, small use: in a backward pass, each activation waits for its weight's gradient. So a
/// step runs as soon as it can if it is a view, or if one of its inputs can pay for it. A value can
/// pay for half of its own size, which bounds the memory that running early can cost.
void Plan::hoist_shrinking_steps() {
  int64_t total = 0;
  for (const Step& step : steps_) total += new_bytes(*step.node);
  if (total < kReorderBytes || steps_.size() < 3) return;

  struct State {
    int32_t waiting = 0;  // Inputs that have not run.
    int32_t owner = 0;    // The step whose memory this one's result is in.
    int64_t credit = 0;
    bool placed = false;
    SmallVector<int32_t, 2> users;
  };
  const auto count = static_cast<int32_t>(steps_.size());
  std::vector<State> states(count);
  const auto for_each_producer = [&](int32_t index, const auto& visit) {
    for (const Task::Operand& operand : operands(steps_[index])) {
      if (const Entry* producer = entry_of(operand.node)) visit(states[producer->slot]);
    }
  };
  for (int32_t index = 0; index < count; ++index) {
    State& state = states[index];
    const Node& node = *steps_[index].node;
    const Entry* viewed =
        is_view(node) && !node.inputs.empty() ? entry_of(node.inputs[0].node()) : nullptr;
    state.owner = viewed != nullptr ? states[viewed->slot].owner : index;
    state.credit = new_bytes(node) / 2;
    for_each_producer(index, [&](State& producer) {
      ++state.waiting;
      producer.users.push_back(index);
    });
  }

  for (size_t i = 1; i < collectives_.size(); ++i) {
    const int32_t index = entry_of(collectives_[i])->slot;
    ++states[index].waiting;
    states[entry_of(collectives_[i - 1])->slot].users.push_back(index);
  }

  const auto pay_for = [&](int32_t index) {
    const int64_t cost = new_bytes(*steps_[index].node);
    bool paid = cost == 0;
    for_each_producer(index, [&](const State& producer) {
      int64_t& credit = states[producer.owner].credit;
      if (paid || credit < cost) return;
      credit -= cost;
      paid = true;
    });
    return paid;
  };
  std::vector<Step> order;
  std::vector<int32_t> ready;
  const auto place = [&](int32_t first) {
    for (ready = {first}; !ready.empty();) {
      const int32_t index = ready.back();
      ready.pop_back();
      if (std::exchange(states[index].placed, true)) continue;
      order.push_back(steps_[index]);
      for (const int32_t user : states[index].users) {
        if (--states[user].waiting == 0 && pay_for(user)) ready.push_back(user);
      }
    }
  };
  for (int32_t index = 0; index < count; ++index) {
    if (states[index].waiting == 0 && is_view(*steps_[index].node)) place(index);
  }
  for (int32_t index = 0; index < count; ++index) place(index);
  steps_ = std::move(order);
}

/// In `a[i] = a[j]`, the slice would share the memory of `a` while that is written, and so all of
/// `a` would be copied. Such a slice runs before the write, and lasts.
void Plan::mark_slices_that_meet_writes() {
  std::vector<std::pair<const Node*, int32_t>> writes;  // The array, and the step.
  for (int32_t index = 0; index < std::ssize(steps_); ++index) {
    const Node& node = *steps_[index].node;
    if (writes_in_place(node)) writes.emplace_back(node.inputs[0].node(), index);
  }
  std::ranges::sort(writes);
  // The first step that writes to the array that a step is a slice of.
  const auto write_met_by = [&](const Step& step) {
    if (step.node->op != &op::kSlice) return kNone;
    const Node* whole = step.node->inputs[0].node();
    const auto write = std::ranges::lower_bound(writes, std::pair(whole, 0));
    return write != writes.end() && write->first == whole ? write->second : kNone;
  };
  if (std::ranges::all_of(steps_, [&](const Step& step) { return write_met_by(step) == kNone; }))
    return;

  std::vector<int32_t> places(steps_.size());  // Doubled, to leave room before each step.
  bool moves = false;
  for (auto index = static_cast<int32_t>(steps_.size()); index-- > 0;) {
    Step& step = steps_[index];
    const int32_t needed = std::max(index, entry_of(step.node)->last_reader);
    for (const Task::Operand& operand : operands(step)) {
      if (Entry* input = entry_of(operand.node)) {
        input->last_reader = std::max(input->last_reader, is_view(*step.node) ? needed : index);
      }
    }
    places[index] = 2 * index;
    const int32_t write = write_met_by(step);
    if (write == kNone || needed < write) continue;
    step.lasts = true;
    moves |= index > write;
    places[index] = std::min(2 * index, 2 * write - 1);
  }
  if (!moves) return;
  for (size_t index = 0; index < steps_.size(); ++index) {
    entry_of(steps_[index].node)->slot = places[index];
  }
  std::ranges::stable_sort(steps_, {}, [&](const Step& step) { return entry_of(step.node)->slot; });
}

/// The slice or other op whose whole result a node shows. Null if the node is a view of an array
/// that is held or evaluated, whose memory has been judged already.
const Node* Plan::source_of(const Node* node) {
  while (is_view(*node) && node->op != &op::kSlice) {
    node = node->inputs[0].node();
    if (const Entry* entry = entry_of(node); entry == nullptr || is_held(*entry)) return nullptr;
  }
  return node;
}

/// The parts of a split weight are each small, but copying them all would free nothing.
void Plan::mark_lasting_steps() {
  std::unordered_map<const Node*, int64_t> totals;  // By the array that was sliced.
  std::vector<std::pair<Step*, const Node*>> parts;
  for (Step& step : steps_) {
    if (!step.lasts && !is_held(*entry_of(step.node))) continue;
    const Node* slice = source_of(step.node);
    step.lasts = slice != nullptr;
    if (slice == nullptr || slice->op != &op::kSlice) continue;
    const Node* whole = slice->inputs[0].node();
    if (slice->value.nbytes() > whole->value.nbytes() / 2) continue;
    int64_t& total = totals[whole];
    total = std::min(total + slice->value.nbytes(), whole->value.nbytes());
    parts.emplace_back(&step, slice);
  }
  for (const auto& [step, slice] : parts) {
    step->sibling_bytes = totals[slice->inputs[0].node()] - slice->value.nbytes();
  }
}

}  // namespace brazen
