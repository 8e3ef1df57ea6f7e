#include "cuda/launch/replay.h"

#include <algorithm>

#include "core/runtime/timeline.h"
#include "cuda/device/device.h"

namespace brazen::cuda {
namespace {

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
  for (StepRecord::Question& question : record.questions) {
    question.input = input_with(task, question.buffer);
    if (question.input < 0 && question.is_settled) return false;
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

void record_step(StepRecord& record, Task& task) {
  const timeline::Span span("prepare");
  record.donations.clear();
  record.allocations.clear();
  record.questions.clear();
  record.outputs.clear();
  record.upcoming.reset();
  record.launches.clear();
  struct Scope {
    explicit Scope(StepRecord& opened) { (recording = &opened)->is_whole = true; }
    ~Scope() { recording = nullptr; }
  } const scope(record);
  task.run();
  record.is_whole = record.is_whole && task.device() == DeviceType::gpu && complete(record, task);
}

/// Gives false, with nothing launched, if any answer has changed.
bool repeat(const StepRecord& record, Task& task) {
  GpuDevice& own = device(task);
  for (const auto& [buffer, is_settled, input] : record.questions) {
    if (input >= 0 && own.is_settled(task.held_input(input).buffer) != is_settled) return false;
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
  if (record.upcoming) own.launches().announce(*record.upcoming);
  if (record.launches.size() > 0) own.launches().add(record.launches);
  return true;
}

class GpuReplay final : public Replay {
 public:
  explicit GpuReplay(size_t steps) : records_(steps) {}

  void begin() override { launches().begin(graphs_); }
  void end() override { launches().end(); }

  void run(size_t step, Task& task, bool is_unchanged) override {
    StepRecord& record = records_[step];
    if (is_unchanged && record.is_whole) {
      if (repeat(record, task)) return;
      task.clear_outputs();
    }
    record_step(record, task);
  }

 private:
  static LaunchQueue& launches() {
    gpu();  // In a forked child, this fails before a lock that nobody will release.
    return device().launches();
  }

  std::vector<StepRecord> records_;
  ScheduleGraphs graphs_;
};

}  // namespace

std::unique_ptr<Replay> make_replay(size_t steps) { return std::make_unique<GpuReplay>(steps); }

}  // namespace brazen::cuda
