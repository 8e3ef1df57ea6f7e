#include "core/schedule/memo.h"

#include <algorithm>
#include <cstring>

namespace brazen {
namespace {

/// Writes lists, each after its length, over the words of an earlier run.
template <class Words>
class Overwriter {
 public:
  explicit Overwriter(Words& words) : words_(words) {}

  void put(const Params& params, const Shape& shape) {
    const size_t end = next_ + 2 + params.words.size() + shape.size();
    if (end > words_.size()) {
      words_.resize(end);
      difference_ = 1;
    }
    put(params.words);
    put(shape);
  }
  bool has_changed() const { return difference_ != 0; }

 private:
  template <class List>
  void put(const List& list) {
    int64_t* known = words_.data() + next_;
    int64_t difference = std::exchange(*known++, std::ssize(list)) ^ std::ssize(list);
    for (const int64_t word : list) difference |= std::exchange(*known++, word) ^ word;
    difference_ |= difference;
    next_ += 1 + list.size();
  }

  Words& words_;
  size_t next_ = 0;
  int64_t difference_ = 0;
};

}  // namespace

Memo::Memo(const Dag& dag, const Schedule& schedule)
    : schedule_(schedule),
      invariants_(dag, schedule),
      times_(schedule.slot_count),
      bindings_(schedule.slot_count),
      steps_(schedule.steps.size()) {
  if (schedule.uses_accelerator && backend_for(DeviceType::gpu)->obstacle().empty()) {
    replay_ = accelerator().make_replay(steps_.size());
  }
}

/// CPU kernels that stream much memory push a memo out of the caches. Fetching it back then costs
/// more than preparing them.
bool Memo::pays_for(const Dag& dag, const Schedule& schedule) {
  constexpr int64_t kCachedBytes = int64_t{8} << 20;
  int64_t bytes = 0;
  for (int32_t vertex = 0; vertex < dag.size() && bytes <= kCachedBytes; ++vertex) {
    if (!is_view(dag[vertex].op)) bytes += std::min(dag.bytes(vertex), kCachedBytes + 1);
  }
  return schedule.uses_accelerator || bytes <= kCachedBytes;
}

void Memo::begin() {
  ++run_;
  if (replay_) replay_->begin();
}

void Memo::end() {
  if (replay_) replay_->end();
}

void Memo::note(int32_t slot, const Node& node) {
  const Tensor& value = node.value;
  auto address = reinterpret_cast<uint64_t>(value.data);
  int64_t buffer_bytes = 0;
  int kind =
      static_cast<int>(value.dtype) * 2 + (node.mirror.load(std::memory_order_acquire) != nullptr);
  kind *= 8;
  if (value.buffer) {
    buffer_bytes = value.buffer.bytes();
    kind += 4 + 2 * value.buffer.is_borrowed() + static_cast<int>(value.buffer.device());
  } else if (replay_ && value.data != nullptr) {
    std::memcpy(&(address = 0), value.data, value.itemsize());
  }
  Binding& known = bindings_[slot];
  if (known.kind != kind || known.shape != value.shape || known.strides != value.strides ||
      !node.tuple.empty()) {
    known.kind = kind;
    known.shape = value.shape;
    known.strides = value.strides;
    times_[slot].layout_changed = times_[slot].changed = run_;
  }
  if (known.address != address || known.buffer_bytes != buffer_bytes) {
    known.address = address;
    known.buffer_bytes = buffer_bytes;
    times_[slot].changed = run_;
  }
}

bool Memo::run(size_t index, Task& task) {
  if (!invariants_.covers(index)) return launch(index, task);
  if (invariants_.recall(index, task, task.bound().nodes())) return false;
  launch(index, task);
  invariants_.offer(index, task);
  return false;
}

bool Memo::launch(size_t index, Task& task) {
  const Schedule::Entry& step = schedule_.steps[index];
  StepState& state = steps_[index];
  const uint64_t last_run = std::exchange(state.last_run, 0);
  uint64_t layout_changed = 0, changed = 0;
  uint32_t same_arrays = 0, bit = 1;
  for (const Step::Operand& operand : step.operands) {
    const Times& times = times_[operand.slot];
    layout_changed = std::max(layout_changed, times.layout_changed);
    changed = std::max(changed, times.changed);
    if (times.replaced <= last_run) same_arrays |= bit;
    bit <<= 1;
  }
  Overwriter words(state.words);
  if (step.members.empty()) words.put(task.params(), task.output().shape);
  for (const int32_t member : step.members) {
    words.put(task.bound().params(member), task.bound().shape(member));
  }
  const bool is_alike = !words.has_changed() && last_run > 0 && layout_changed <= last_run;
  if (!is_alike) state.prepared.reset();
  if (step.device == DeviceType::cpu || !replay_) {
    task.run();
  } else if (replay_->run(index, task, is_alike && changed <= last_run, same_arrays)) {
    state.last_run = run_;
    return true;
  }
  // These depend on more than the slots and the words tell.
  if (!task.has_staged_inputs() && !task.params().payload && !task.gives_tuple()) {
    state.last_run = run_;
  }
  return false;
}

}  // namespace brazen
