#include "core/schedule/invariants.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "core/graph/node.h"
#include "core/ops/graph.h"
#include "core/ops/shape.h"
#include "core/patterns/patterns.h"
#include "core/runtime/backend.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

// In a shorter schedule, a few launches are not worth holding memory for.
constexpr size_t kMinSteps = 64;
// Enough for a float32 vector as wide as any model.
constexpr int64_t kMaxValueBytes = int64_t{64} << 10;
constexpr int64_t kMaxKeptBytes = int64_t{16} << 20;

/// Owns the results of all schedules, so that one limit and one `clear_cache` serve for them all.
struct Store {
  std::deque<std::shared_ptr<const Tensor>> values;  ///< Oldest first.
  int64_t bytes = 0;
};

constinit std::mutex store_lock;
const RegisterForkHandlers kFork(ForkRank::invariants, store_lock);

Store& store() {
  static Store& only = *new Store;  // Never destroyed: threads may outlive main.
  return only;
}

std::weak_ptr<const Tensor> keep(const Tensor& value) {
  std::vector<std::shared_ptr<const Tensor>> evicted;  // Freed after the lock is released.
  const std::lock_guard guard(store_lock);
  Store& all = store();
  for (all.bytes += value.buffer.bytes(); all.bytes > kMaxKeptBytes && !all.values.empty();
       all.values.pop_front()) {
    all.bytes -= evicted.emplace_back(all.values.front())->buffer.bytes();
  }
  return all.values.emplace_back(std::make_shared<const Tensor>(value));
}

/// Whether nothing can write to an evaluated node's memory without that showing in a later check.
bool is_sealed(const Node& node) {
  const Buffer& memory = node.value.buffer;
  return memory && memory.is_exclusive() && !memory.is_exported() && node.sequence != 0 &&
         node.mirror.load(std::memory_order_acquire) == nullptr;
}

/// Whether a step's result is a small, unobserved function of nothing but its operands and words.
bool is_eligible(const Dag& dag, const Schedule::Entry& step) {
  const int32_t result = step.results[0];
  if (step.device == DeviceType::cpu || step.results.size() > 1 || step.lasts ||
      result >= dag.size() || dag[result].is_held) {
    return false;
  }
  if (step.op == &op::kReshape || step.op == &op::kTranspose || step.op == &op::kBroadcast) {
    return true;
  }
  return (step.op == &op::kElementwise || step.op == &op::kArange) &&
         dag.bytes(result) <= kMaxValueBytes;
}

}  // namespace

Invariants::Invariants(const Dag& dag, const Schedule& schedule) : schedule_(schedule) {
  const auto& steps = schedule.steps;
  if (steps.size() < kMinSteps || !rewrites_are_on()) return;
  const auto is_argument = [&](int32_t slot) {
    return slot < dag.size() && dag[slot].op == nullptr;
  };
  std::vector<bool> is_candidate(schedule.slot_count), is_wanted(schedule.slot_count);
  for (const Schedule::Entry& step : steps) {
    is_candidate[step.results[0]] =
        is_eligible(dag, step) &&
        std::ranges::all_of(step.operands, [&](const Step::Operand& each) {
          return is_argument(each.slot) || is_candidate[each.slot];
        });
  }
  // A view costs no launch, so it is followed only for the sake of a step that reads it.
  for (size_t index = steps.size(); index-- > 0;) {
    const int32_t result = steps[index].results[0];
    is_wanted[result] = is_candidate[result] && (is_wanted[result] || !is_view(steps[index].op));
    if (!is_wanted[result]) continue;
    for (const Step::Operand& operand : steps[index].operands) is_wanted[operand.slot] = true;
  }
  places_.assign(steps.size(), -1);
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!is_wanted[steps[index].results[0]]) continue;
    places_[index] = static_cast<int32_t>(entries_.size());
    Entry& entry = entries_.emplace_back();
    entry.is_view = is_view(steps[index].op);
    for (const Step::Operand& operand : steps[index].operands) {
      entry.sources.push_back(is_argument(operand.slot) ? -1
                                                        : places_[schedule.step_of[operand.slot]]);
    }
  }
}

Invariants::Words Invariants::signature_of(const Step& step, const Entry& entry, const Task& task,
                                           Node* const* slots) const {
  Words words;
  const auto add_list = [&](const auto& list) {
    words.push_back(std::ssize(list));
    words.append(list.begin(), list.end());
  };
  add_list(task.params().words);
  add_list(task.output().shape);
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const Node& node = *slots[step.operands[i].slot];
    if (entry.sources[i] >= 0) {
      words.push_back(entries_[entry.sources[i]].version);
    } else if (is_host_scalar(node.value)) {
      // A number in the program's text is a new array each time.
      int64_t bits = 0;
      std::memcpy(&bits, node.value.data, node.value.itemsize());
      words.push_back(-1 - static_cast<int64_t>(node.value.dtype));
      words.push_back(bits);
      add_list(node.value.shape);
    } else if (is_sealed(node)) {
      words.push_back(static_cast<int64_t>(node.sequence));
    } else {
      return {};
    }
  }
  return words;
}

bool Invariants::recall(size_t step, Task& task, Node* const* slots) {
  Entry& entry = entries_[places_[step]];
  Words signature = signature_of(schedule_.steps[step], entry, task, slots);
  entry.has_repeated = !signature.empty() && signature == entry.signature;
  if (!entry.has_repeated) {
    entry.signature = std::move(signature);
    entry.kept.reset();
    ++entry.version;
  }
  const std::shared_ptr<const Tensor> kept = entry.kept.lock();
  if (kept) task.alias(*kept);
  return kept != nullptr;
}

void Invariants::offer(size_t step, const Task& task) {
  Entry& entry = entries_[places_[step]];
  const Buffer& memory = task.output().buffer;
  if (entry.has_repeated && !entry.is_view && memory && memory.device() == DeviceType::gpu &&
      memory.bytes() <= 2 * kMaxValueBytes) {
    entry.kept = keep(task.output());
  }
}

void forget_invariants() {
  Store forgotten;
  const std::lock_guard guard(store_lock);
  std::swap(forgotten, store());
}

}  // namespace brazen
