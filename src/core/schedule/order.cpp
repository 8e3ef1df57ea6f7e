// The order of a schedule's steps, which decides how much memory it needs.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/ops/distributed.h"
#include "core/ops/graph.h"
#include "core/ops/indexing.h"
#include "core/ops/shape.h"
#include "core/schedule/schedule.h"

namespace brazen {
namespace {

constexpr int32_t kNone = -1;

// Below this many bytes of results in all, the order of steps cannot matter much to memory.
constexpr int64_t kReorderBytes = int64_t{64} << 20;

class Order {
 public:
  Order(const Dag& dag, std::vector<Schedule::Entry>& steps, std::vector<int32_t>& producers)
      : dag_(dag), steps_(steps), producers_(producers) {}

  void hoist_shrinking_steps();
  void mark_slices_that_meet_writes();
  void mark_lasting_steps();

 private:
  int32_t count() const { return static_cast<int32_t>(steps_.size()); }

  /// The memory that a step is expected to take.
  int64_t new_bytes(const Step& step) const {
    if (is_view(step.op)) return 0;
    int64_t bytes = 0;
    // Sums over a whole schedule must not overflow.
    for (const int32_t result : step.results)
      bytes += std::min(dag_.bytes(result), INT64_MAX >> 26);
    return bytes;
  }

  /// `order` lists the steps' present places.
  void rearrange(const std::vector<int32_t>& order) {
    std::vector<Schedule::Entry> steps;
    std::vector<int32_t> places(order.size());
    steps.reserve(order.size());
    for (const int32_t index : order) {
      places[index] = static_cast<int32_t>(steps.size());
      steps.push_back(std::move(steps_[index]));
    }
    steps_ = std::move(steps);
    for (int32_t& producer : producers_) {
      if (producer != kNone) producer = places[producer];
    }
  }

  int32_t source_of(int32_t vertex) const;

  const Dag& dag_;
  std::vector<Schedule::Entry>& steps_;
  std::vector<int32_t>& producers_;
};

/// Depth-first order computes nothing before it is needed, but it can leave a large value waiting
/// for a last, small use: in a backward pass, each activation waits for its weight's gradient. So a
/// step runs as soon as it can if it is a view, or if one of its inputs can pay for it. A value can
/// pay for half of its own size, which bounds the memory that running early can cost.
void Order::hoist_shrinking_steps() {
  int64_t total = 0;
  for (const Step& step : steps_) total += new_bytes(step);
  if (total < kReorderBytes || steps_.size() < 3) return;

  struct State {
    int32_t waiting = 0;  // Inputs that have not run.
    int32_t owner = 0;    // The step whose memory this one's result is in.
    int64_t credit = 0;
    bool placed = false;
    SmallVector<int32_t, 2> users;
  };
  std::vector<State> states(count());
  const auto for_each_producer = [&](int32_t index, const auto& visit) {
    for (const Step::Operand& operand : steps_[index].operands) {
      if (producers_[operand.slot] != kNone) visit(states[producers_[operand.slot]]);
    }
  };
  int32_t last_collective = kNone;
  for (int32_t index = 0; index < count(); ++index) {
    State& state = states[index];
    const Step& step = steps_[index];
    const int32_t viewed = is_view(step.op) ? producers_[step.operands[0].slot] : kNone;
    state.owner = viewed != kNone ? states[viewed].owner : index;
    state.credit = new_bytes(step) / 2;
    const auto wait_for = [&](State& producer) {
      ++state.waiting;
      producer.users.push_back(index);
    };
    for_each_producer(index, wait_for);
    if (step.op != &op::kCollective) continue;
    if (last_collective != kNone) wait_for(states[last_collective]);
    last_collective = index;
  }

  const auto pay_for = [&](int32_t index) {
    const int64_t cost = new_bytes(steps_[index]);
    bool paid = cost == 0;
    for_each_producer(index, [&](const State& producer) {
      int64_t& credit = states[producer.owner].credit;
      if (paid || credit < cost) return;
      credit -= cost;
      paid = true;
    });
    return paid;
  };
  std::vector<int32_t> order, ready;
  const auto place = [&](int32_t first) {
    for (ready = {first}; !ready.empty();) {
      const int32_t index = ready.back();
      ready.pop_back();
      if (std::exchange(states[index].placed, true)) continue;
      order.push_back(index);
      for (const int32_t user : states[index].users) {
        if (--states[user].waiting == 0 && pay_for(user)) ready.push_back(user);
      }
    }
  };
  for (int32_t index = 0; index < count(); ++index) {
    if (states[index].waiting == 0 && is_view(steps_[index].op)) place(index);
  }
  for (int32_t index = 0; index < count(); ++index) place(index);
  rearrange(order);
}

/// In `a[i] = a[j]`, the slice would share the memory of `a` while that is written, and so all of
/// `a` would be copied. Such a slice runs before the write, and lasts.
void Order::mark_slices_that_meet_writes() {
  std::vector<std::pair<int32_t, int32_t>> writes;  // The array, and the step.
  for (int32_t index = 0; index < count(); ++index) {
    const Step& step = steps_[index];
    if (step.op == &op::kSliceUpdate || step.op == &op::kScatter) {
      writes.emplace_back(step.operands[0].slot, index);
    }
  }
  std::ranges::sort(writes);
  // The first step that writes to the array that a step is a slice of.
  const auto write_met_by = [&](const Step& step) {
    if (step.op != &op::kSlice) return kNone;
    const int32_t whole = step.operands[0].slot;
    const auto write = std::ranges::lower_bound(writes, std::pair(whole, 0));
    return write != writes.end() && write->first == whole ? write->second : kNone;
  };
  if (std::ranges::all_of(steps_, [&](const Step& step) { return write_met_by(step) == kNone; }))
    return;

  std::vector<int32_t> last_readers(count(), kNone);  // Of each step's memory, through views too.
  std::vector<int32_t> places(count());               // Doubled, to leave room before each step.
  for (int32_t index = count(); index-- > 0;) {
    Schedule::Entry& step = steps_[index];
    const int32_t needed = std::max(index, last_readers[index]);
    for (const Step::Operand& operand : step.operands) {
      if (const int32_t input = producers_[operand.slot]; input != kNone) {
        last_readers[input] = std::max(last_readers[input], is_view(step.op) ? needed : index);
      }
    }
    places[index] = 2 * index;
    const int32_t write = write_met_by(step);
    if (write == kNone || needed < write) continue;
    step.lasts = true;
    places[index] = std::min(2 * index, 2 * write - 1);
  }
  if (std::ranges::is_sorted(places)) return;
  std::vector<int32_t> order(count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t index) { return places[index]; });
  rearrange(order);
}

/// The slice or other op whose whole result a vertex shows. None if it is a view of an array that
/// is held or evaluated, whose memory has been judged already.
int32_t Order::source_of(int32_t vertex) const {
  while (is_view(dag_[vertex].op) && dag_[vertex].op != &op::kSlice) {
    vertex = dag_.inputs(vertex)[0];
    if (dag_[vertex].op == nullptr || dag_[vertex].is_held) return kNone;
  }
  return vertex;
}

/// The parts of a split weight are each small, but copying them all would free nothing.
void Order::mark_lasting_steps() {
  std::unordered_map<int32_t, int64_t> totals;  // By the array that was sliced.
  std::vector<std::pair<Schedule::Entry*, int32_t>> parts;
  for (Schedule::Entry& step : steps_) {
    if (!step.lasts && !dag_[step.results[0]].is_held) continue;
    const int32_t slice = source_of(step.results[0]);
    step.lasts = slice != kNone;
    if (slice == kNone || dag_[slice].op != &op::kSlice) continue;
    const int32_t whole = dag_.inputs(slice)[0];
    if (dag_.bytes(slice) > dag_.bytes(whole) / 2) continue;
    int64_t& total = totals[whole];
    total = std::min(total + dag_.bytes(slice), dag_.bytes(whole));
    parts.emplace_back(&step, slice);
  }
  for (const auto& [step, slice] : parts) {
    step->sibling_bytes = totals[dag_.inputs(slice)[0]] - dag_.bytes(slice);
  }
}

}  // namespace

void order_steps(const Dag& dag, std::vector<Schedule::Entry>& steps,
                 std::vector<int32_t>& producers) {
  Order order(dag, steps, producers);
  order.hoist_shrinking_steps();
  order.mark_slices_that_meet_writes();
  order.mark_lasting_steps();
}

}  // namespace brazen
