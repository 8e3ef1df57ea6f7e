#include "core/schedule/memo.h"

#include <algorithm>
#include <cstring>

namespace brazen {

Memo::Memo(const Schedule& schedule)
    : schedule_(schedule), slots_(schedule.slot_count), steps_(schedule.steps.size()) {
  if (schedule.uses_accelerator && backend_for(DeviceType::gpu)->obstacle().empty()) {
    replay_ = accelerator().make_replay(steps_.size());
  }
}

void Memo::begin() {
  ++run_;
  if (replay_) replay_->begin();
}

void Memo::end() {
  if (replay_) replay_->end();
}

void Memo::note(int32_t slot, const Node& node) {
  constexpr uint8_t kBorrowed = 2, kMirrored = 4;
  Slot& known = slots_[slot];
  const bool has_mirror = node.mirror.load(std::memory_order_acquire) != nullptr;
  if (node.sequence != 0 && known.sequence == node.sequence && !has_mirror) return;
  known.sequence = has_mirror ? 0 : node.sequence;

  const Tensor& value = node.value;
  auto address = reinterpret_cast<uint64_t>(value.data);
  int64_t buffer_bytes = 0;
  uint8_t kind = has_mirror ? kMirrored : 0;
  if (value.buffer) {
    buffer_bytes = value.buffer.bytes();
    kind |=
        static_cast<uint8_t>(value.buffer.device()) | (value.buffer.is_borrowed() ? kBorrowed : 0);
  } else if (replay_ && value.data != nullptr) {
    std::memcpy(&(address = 0), value.data, value.itemsize());
  }
  if (known.kind != kind || known.shape != value.shape || known.strides != value.strides ||
      (known.buffer_bytes == 0) != (buffer_bytes == 0) || !node.tuple.empty()) {
    known.kind = kind;
    known.shape = value.shape;
    known.strides = value.strides;
    known.layout_changed = known.changed = run_;
  }
  if (known.address != address || known.buffer_bytes != buffer_bytes) {
    known.address = address;
    known.buffer_bytes = buffer_bytes;
    known.changed = run_;
  }
}

void Memo::run(size_t index, Task& task) {
  const Step& step = schedule_.steps[index];
  StepState& state = steps_[index];
  const uint64_t last_run = std::exchange(state.last_run, 0);
  uint64_t layout_changed = 0, changed = 0;
  for (const Step::Operand& operand : step.operands) {
    layout_changed = std::max(layout_changed, slots_[operand.slot].layout_changed);
    changed = std::max(changed, slots_[operand.slot].changed);
  }
  // The results of a fused step have one shape.
  const bool is_alike = last_run > 0 && layout_changed <= last_run &&
                        state.words == task.params().words &&
                        slots_[step.results[0]].shape == task.output().shape;
  if (!is_alike) {
    state.prepared.reset();
    state.words = task.params().words;
  }
  if (step.device == DeviceType::cpu || !replay_) {
    task.run();
  } else {
    replay_->run(index, task, is_alike && changed <= last_run);
  }
  // These depend on more than the slots and the words tell.
  if (!task.has_staged_inputs() && !task.params().payload && !task.gives_tuple())
    state.last_run = run_;
}

}  // namespace brazen
