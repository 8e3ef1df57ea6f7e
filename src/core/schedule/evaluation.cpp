#include "core/schedule/evaluation.h"

#include <algorithm>

#include "core/graph/trace.h"
#include "core/memory/placement.h"
#include "core/runtime/interrupt.h"
#include "core/runtime/timeline.h"
#include "core/scalar/function.h"
#include "core/schedule/ops.h"
#include "core/system/prefetch.h"

namespace brazen {

bool Evaluation::capture(std::span<const array> arrays, DeviceSet allowed) {
  const timeline::Span span("plan");
  if (!capture_.make(arrays, allowed)) return false;
  cached_ = schedule_for(capture_);
  next_ = 0;
  last_batch_ = 0;
  is_running_ = false;
  return true;
}

void Evaluation::begin() {
  const Schedule& schedule = cached_->schedule;
  std::vector<Node*>& nodes = capture_.nodes;
  if (cached_->uses > 1 && cached_->wants_memo && !cached_->memo)
    cached_->memo.emplace(cached_->dag, schedule);
  nodes.resize(schedule.slot_count);
  capture_.instructions.resize(schedule.slot_count);
  if (cached_->memo) {
    memo_ = &*cached_->memo;
    memo_->begin();
    for (const int32_t slot : schedule.arguments) memo_->note_argument(slot, *nodes[slot]);
  }
  calls_.reserve(capture_.calls.size());
  if (!capture_.calls.empty() || schedule.slot_count > cached_->dag.size()) {
    pins_.resize(schedule.slot_count);
  }
  is_running_ = true;
  // Pins take over from the calls' references, so that an argument can go after its last use.
  for (const Capture::Call& call : capture_.calls) {
    calls_.push_back(array::share(call.node));
    const int32_t* slot = capture_.arguments.data() + call.first_argument;
    for (array& input : call.node->inputs) {
      if (schedule.is_pinned[*slot] && !pins_[*slot]) pins_[*slot] = std::move(input);
      ++slot;
    }
  }
  for (const int32_t slot : schedule.pinned) {
    if (!pins_[slot]) pins_[slot] = array::share(nodes[slot]);
  }
  for (const array& call : calls_) {
    call.node()->op = nullptr;
    call.node()->inputs.clear();
  }
}

bool Evaluation::advance() {
  const Schedule::Entry& step = cached_->schedule.steps[next_];
  try {
    if (!is_running_) begin();
    run(step);
  } catch (const std::exception& error) {
    // A host interrupts with an exception of its own.
    const bool is_kernels = dynamic_cast<const std::logic_error*>(&error) != nullptr ||
                            dynamic_cast<const std::runtime_error*>(&error) != nullptr;
    abandon();
    if (is_kernels && is_running_ && !is_needed(step)) return false;
    throw;
  } catch (...) {
    abandon();
    throw;
  }
  if (++next_ == step_count()) suspend();
  return true;
}

void Evaluation::abandon() {
  try {
    suspend();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the first error says more
  }
}

/// A call computes all its results that are alive, and not only those that the arrays need.
bool Evaluation::is_needed(const Step& step) const {
  const Dag& dag = cached_->dag;
  std::vector<bool> needed(cached_->schedule.slot_count, true);
  for (int32_t vertex = 0; vertex < dag.size(); ++vertex) needed[vertex] = dag[vertex].has_node;
  for (int32_t vertex = dag.size(); vertex-- > 0;) {
    if (!needed[vertex]) continue;
    for (const int32_t input : dag.inputs(vertex)) needed[input] = true;
  }
  return std::ranges::any_of(step.results, [&](int32_t slot) { return needed[slot]; });
}

/// For a value that no node of the graph stands for.
Node& Evaluation::make_holder(int32_t slot, const Step& step) {
  Node& holder = *(capture_.nodes[slot] = new Node);
  pins_[slot] = array::adopt(&holder);
  if (const Subgraph::Instruction* instruction = capture_.instructions[slot]) {
    holder.stream = instruction->stream;
    holder.value.dtype = cached_->dag[slot].dtype;
    holder.value.shape = instruction->shape;
    if (!instruction->tuple.empty()) holder.tuple = instruction->tuple;
  } else {
    const Tensor& source = capture_.nodes[step.operands[0].slot]->value;
    holder.value.dtype = source.dtype;
    holder.value.shape = source.shape;
  }
  return holder;
}

/// A large kernel leaves nothing in the caches, and this lets the misses overlap.
void Evaluation::prefetch_nodes() const {
  const auto& steps = cached_->schedule.steps;
  for (size_t index = next_; index < std::min(next_ + 2, steps.size()); ++index) {
    prefetch<true>(capture_.nodes[steps[index].results[0]], sizeof(Node));
    for (const Step::Operand& operand : steps[index].operands) {
      prefetch(capture_.nodes[operand.slot], sizeof(Node));
    }
  }
}

void Evaluation::run(const Schedule::Entry& step) {
  Node* const* nodes = capture_.nodes.data();
  if (memo_ == nullptr) prefetch_nodes();
  for (const int32_t slot : step.results) {
    if (nodes[slot] == nullptr) make_holder(slot, step);
  }
  Node& root = *nodes[step.results[0]];
  last_sequence_ = root.sequence;
  const Bindings bound = capture_.bindings();
  Task task(step, bound, memo_ != nullptr ? memo_->prepared(next_) : nullptr);
  bool is_as_noted = memo_ == nullptr;
  try {
    const timeline::Span span(step.op->name, [&] { return describe(step); });
    const Interruptible interruptible(step.device == DeviceType::cpu);
    if (memo_ != nullptr) {
      is_as_noted = memo_->run(next_, task) && !step.lasts;
    } else {
      task.run();
    }
    if (step.lasts) release_spare_memory(root, step.sibling_bytes);
  } catch (...) {
    task.clear_outputs();
    throw;
  }

  const uint64_t batch = task.device() != DeviceType::cpu ? accelerator().open_batch() : 0;
  last_batch_ = std::max({last_batch_, batch, root.batch});
  // Earlier results go first, since a later one may hold the last reference to them.
  SmallVector<int32_t, 8> results(step.results.begin(), step.results.end());
  if (results.size() > 1) std::ranges::sort(results);
  for (const int32_t slot : results) {
    Node& node = *nodes[slot];
    node.batch = std::max(node.batch, batch);
    if (!is_as_noted) memo_->note(slot, node);
    node.available.store(true, std::memory_order_release);
    if (!node.is_traced() || !detach_when_trace_closes(node)) node.detach();
  }
  for (const int32_t slot : step.unpinned) pins_[slot].reset();
}

void Evaluation::flush() {
  if (memo_ != nullptr) std::exchange(memo_, nullptr)->end();
}

void Evaluation::suspend() {
  if (!pins_.empty()) {
    for (const Capture::Call& call : capture_.calls) {
      if (call.is_held || !is_done()) hand_back(call);
    }
    pins_.clear();
    calls_.clear();
  }
  flush();
}

/// Leaves a call with an array for each result that is still pending. Instructions that have not
/// run become nodes, since the call cannot start over: its arguments may have been written over.
void Evaluation::hand_back(const Capture::Call& call) {
  const Dag& dag = cached_->dag;
  const Schedule& schedule = cached_->schedule;
  const Subgraph& subgraph = *call.subgraph;
  const int32_t first = subgraph.input_count + call.shift, end = subgraph.dag.size() + call.shift;
  const auto next = static_cast<int32_t>(next_);
  std::vector<OptionalArray> made(is_done() ? 0 : end - first);
  const auto value_of = [&](int32_t slot) {
    const bool is_made = slot >= first && schedule.step_of[slot] >= next;
    return is_made ? *made[slot - first] : array::share(capture_.nodes[slot]);
  };
  for (int32_t slot = first; slot < first + std::ssize(made); ++slot) {
    if (schedule.step_of[slot] < next) continue;
    const Subgraph::Instruction& instruction = *capture_.instructions[slot];
    Inputs inputs;
    for (const int32_t input : dag.inputs(slot)) inputs.push_back(value_of(input));
    made[slot - first] = make_node(*dag[slot].op, instruction.shape, dag[slot].dtype,
                                   std::move(inputs), Params(instruction.params));
    Node& node = *made[slot - first]->node();
    node.stream = instruction.stream;
    node.tuple = instruction.tuple;
    if (slot == schedule.steps[next_].results[0]) last_sequence_ = node.sequence;
  }
  const array nothing(false);
  for (const int32_t result : subgraph.results) {
    const int32_t slot = result + call.shift;
    const bool is_wanted =
        schedule.step_of[slot] >= next || (dag[slot].is_held && !dag[slot].has_node);
    call.node->inputs.push_back(is_wanted ? value_of(slot) : nothing);
  }
  call.node->op = &op::kResults;
}

/// A step's functions, inputs and outputs, for the timeline.
std::string Evaluation::describe(const Step& step) const {
  std::string text;
  if (step.program != nullptr) {
    for (const Program::Instruction& instruction : step.program->code) {
      text += cat(scalar::kSignatures[instruction.function].name, " ");
    }
  }
  const char* separator = "";
  const auto add = [&](const Tensor& tensor) {
    text += cat(std::exchange(separator, ", "), tensor.dtype, " ", tensor.shape);
  };
  const auto add_values = [&](int32_t slot) {
    const Node& node = *capture_.nodes[slot];
    if (node.tuple.empty()) add(node.value);
    for (const Tensor& output : node.tuple) add(output);
  };
  for (const Step::Operand& operand : step.operands) add_values(operand.slot);
  separator = " -> ";
  for (const int32_t result : step.results) add_values(result);
  return text;
}

}  // namespace brazen
