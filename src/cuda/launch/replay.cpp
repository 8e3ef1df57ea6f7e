#include "cuda/launch/replay.h"

#include <algorithm>
#include <bit>

#include "core/runtime/timeline.h"
#include "core/system/prefetch.h"
#include "cuda/device/device.h"

namespace brazen::cuda {
namespace {

constexpr size_t kLookahead = 4;

/// -1 if there is none.
int32_t input_with(const Task& task, const std::byte* buffer) {
  for (int32_t i = 0; i < task.input_count(); ++i) {
    const Buffer& own = task.held_input(i).buffer;
    if (own && own.data() == buffer) return i;
  }
  return -1;
}

/// Says where each buffer in a record came from. Gives false if that cannot be told.
bool complete(StepRecord& record, const Task& task) {
  record.donations.append(task.donations().begin(), task.donations().end());
  for (const auto& [buffer, is_settled] : std::exchange(record.questions, {})) {
    // Any other buffer is fresh, and so never settled.
    const int32_t input = input_with(task, buffer);
    if (input >= 32 || (input < 0 && is_settled)) return false;
    if (input >= 0) (is_settled ? record.settled : record.unsettled) |= 1U << input;
  }
  for (int i = 0; i < task.output_count(); ++i) {
    const Tensor& output = task.output(i);
    if (!output.buffer) return false;
    const auto* allocation =
        std::ranges::find(record.allocations, output.buffer.data(), &StepRecord::Allocation::data);
    const bool is_fresh = allocation != record.allocations.end();
    const int32_t source = is_fresh ? static_cast<int32_t>(allocation - record.allocations.begin())
                                    : input_with(task, output.buffer.data());
    if (source < 0) return false;
    record.outputs.push_back({is_fresh, source, output.data, output.strides});
  }
  return true;
}

void prepare(Task& task) {
  const timeline::Span span("prepare");
  task.run();
}

void record_step(StepRecord& record, Task& task) {
  record = {};
  struct Scope {
    explicit Scope(StepRecord& opened) { (recording = &opened)->is_whole = true; }
    ~Scope() { recording = nullptr; }
  } const scope(record);
  prepare(task);
  record.is_whole = record.is_whole && task.device() == DeviceType::gpu && complete(record, task);
}

/// Gives false, with nothing launched, if any answer has changed.
bool repeat(StepRecord& record, Task& task, uint32_t same_arrays) {
  GpuDevice& own = device(task);
  // An array that was settled stays so.
  for (uint32_t left = (record.settled & ~same_arrays) | record.unsettled; left != 0;
       left &= left - 1) {
    const int input = std::countr_zero(left);
    if (own.is_settled(task.held_input(input).buffer) != ((record.settled >> input & 1) != 0))
      return false;
  }
  for (const auto& [input, output, is_granted] : record.donations) {
    if (task.donate(input, output) != is_granted) return false;
  }
  SmallVector<Buffer, 4> buffers;
  for (const auto& [data, bytes] : record.allocations) {
    buffers.push_back(own.allocate(bytes));
    if (buffers.back().data() != data) return false;
  }
  int index = 0;
  for (const auto& [is_fresh, source, data, strides] : record.outputs) {
    task.place(index++, is_fresh ? buffers[source] : task.held_input(source).buffer, data, strides);
  }
  if (!record.commands.empty())
    own.launches().add(record.commands, record.upcoming, record.upcoming_version);
  return true;
}

class GpuReplay final : public Replay {
 public:
  explicit GpuReplay(size_t steps) : records_(steps) {}

  void begin() override { launches().begin(graphs_); }
  void end() override { launches().end(); }

  bool run(size_t step, Task& task, bool is_unchanged, uint32_t same_arrays) override {
    struct Scope {
      explicit Scope(bool& flag) { keeps_buffers = &flag; }
      ~Scope() { keeps_buffers = nullptr; }
    } const scope(keeps_buffers_);
    StepRecord& record = records_[step];
    if (step + kLookahead < records_.size()) {
      prefetch(&records_[step + kLookahead], offsetof(StepRecord, upcoming));
      prefetch(records_[step + 1].commands.data(), offsetof(Command, arguments));
    }
    if (is_unchanged && record.is_whole) {
      if (repeat(record, task, same_arrays)) return true;
      task.clear_outputs();
    }
    // What changed this time, such as a write to a cache, will most likely change again.
    record.is_whole = false;
    is_unchanged ? record_step(record, task) : prepare(task);
    return false;
  }

 private:
  static LaunchQueue& launches() {
    gpu();  // In a forked child, this fails before a lock that nobody will release.
    return device().launches();
  }

  std::vector<StepRecord> records_;
  ScheduleGraphs graphs_;
  bool keeps_buffers_ = false;
};

}  // namespace

std::unique_ptr<Replay> make_replay(size_t steps) { return std::make_unique<GpuReplay>(steps); }

}  // namespace brazen::cuda
