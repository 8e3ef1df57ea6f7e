#include <cstring>
#include <functional>

#include "core/graph/node.h"
#include "core/memory/placement.h"
#include "core/ops/distributed.h"
#include "core/runtime/backend.h"
#include "core/runtime/interrupt.h"

namespace brazen {

Task::Task(Node& node, std::span<const Operand> operands, const Program* program)
    : node_(node),
      operands_(operands),
      program_(program),
      device_(node.stream.device.type),
      backend_(backend_for(device_)) {}

void Task::run() {
  bool all_empty = true;
  for (int i = 0; i < output_count(); ++i) all_empty &= output(i).size() == 0;
  const Kernel kernel = node_.op->kernels[static_cast<int>(device_)];
  if (device_ != DeviceType::cpu && !backend_->obstacle().empty()) {
    fail<std::runtime_error>("eval", "Cannot use the GPU: ", backend_->obstacle(), ".");
  }
  if (all_empty && node_.op != &op::kCollective) {
    for (int i = 0; i < output_count(); ++i) allocate(i);
  } else if (kernel != nullptr) {
    kernel(*this);
  } else {
    run_on_cpu();
  }
  if (device_ != DeviceType::cpu) node_.batch = accelerator().open_batch();
}

void Task::run_on_cpu() {
  const Kernel kernel = node_.op->kernels[static_cast<int>(DeviceType::cpu)];
  if (kernel == nullptr) fail<std::runtime_error>("eval", node_.op->name, " has no kernel.");
  device_ = DeviceType::cpu;
  backend_ = backend_for(device_);
  staged_.clear();
  kernel(*this);
}

const Params& Task::params() const { return node_.params; }

Node& Task::operand(int index) const {
  if (index < 0 || index >= input_count()) fail(node_.op->name, "Input ", index, " is missing.");
  return *operands_[index].node;
}

const Tensor& Task::input(int index) const {
  Node& source = operand(index);
  // A mirror on the host may have been written to.
  if (device_of(source.value) == device_ &&
      (device_ == DeviceType::cpu || source.mirror.load(std::memory_order_acquire) == nullptr)) {
    return source.value;
  }
  staged_.resize(operands_.size());
  if (!staged_[index].buffer) staged_[index] = value_on(source, device_);
  return staged_[index];
}

const Tensor& Task::input_or_scalar(int index) const {
  const Tensor& value = operand(index).value;
  return is_host_scalar(value) ? value : input(index);
}

const Tensor& Task::projected(int64_t index) const {
  if (operands_.empty() || index < 0 || index >= std::ssize(operands_[0].node->tuple)) {
    fail(node_.op->name, "The input has no output ", index, ".");
  }
  return operands_[0].node->tuple[index];
}

int Task::output_count() const {
  return node_.tuple.empty() ? 1 : static_cast<int>(node_.tuple.size());
}

Tensor& Task::slot(int index) const {
  if (index < 0 || index >= output_count()) fail(node_.op->name, "Output ", index, " is missing.");
  return node_.tuple.empty() ? node_.value : node_.tuple[index];
}

const Tensor& Task::allocate(int output) {
  Tensor& out = slot(output);
  out.strides = row_major_strides(out.shape);
  if (out.size() <= 1 && node_.tuple.empty() && device_ == DeviceType::cpu) {
    out.data = node_.scalar;
  } else {
    out.buffer = backend_->allocate(out.nbytes());
    out.data = out.buffer.data();
  }
  return out;
}

bool Task::donate(int input_index, int output) {
  const Tensor& in = input_or_scalar(input_index);
  const Operand& held = operands_[input_index];
  Tensor& out = slot(output);
  // A traced node keeps its inputs for its derivative. A slice must not keep a far larger buffer.
  const bool free = in.buffer && !node_.is_traced() &&
                    held.node->references.load(std::memory_order_acquire) == held.uses &&
                    in.buffer.is_exclusive() && in.buffer.bytes() <= 2 * in.nbytes();
  if (!free || in.size() != out.size() || in.itemsize() != out.itemsize() || !in.is_row_major()) {
    return false;
  }
  forbid_interrupt();
  in.buffer.expect_writes();
  out.strides = row_major_strides(out.shape);
  out.data = in.data;
  out.buffer = in.buffer;
  return true;
}

const Tensor& Task::donate_or_copy(int input_index, int output) {
  if (!donate(input_index, output)) backend_->copy(input_or_scalar(input_index), allocate(output));
  return slot(output);
}

void Task::alias(const Tensor& source, int output) {
  Tensor& out = slot(output);
  if (source.buffer) {
    out.strides = source.strides;
    out.data = source.data;
    out.buffer = source.buffer;
    return;
  }
  // The source is held in an input's node, which is about to go.
  for (const Operand& each : node_.tuple.empty() ? operands_ : std::span<const Operand>()) {
    const std::byte* held = each.node->scalar;
    const std::less<> before;
    if (before(source.data, held) || !before(source.data, held + sizeof(node_.scalar))) continue;
    std::memcpy(node_.scalar, held, sizeof(node_.scalar));
    out.strides = source.strides;
    out.data = node_.scalar + (source.data - held);
    return;
  }
  backend_->copy(source, allocate(output));
}

}  // namespace brazen
