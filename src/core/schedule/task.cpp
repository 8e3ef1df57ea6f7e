#include "core/schedule/task.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "core/graph/node.h"
#include "core/memory/placement.h"
#include "core/ops/distributed.h"
#include "core/runtime/backend.h"
#include "core/runtime/interrupt.h"
#include "core/runtime/timeline.h"
#include "core/schedule/bindings.h"

namespace brazen {
namespace {

/// Out of line, so that the accessors that every kernel calls stay a few instructions long.
[[noreturn, gnu::noinline]] void refuse_input(const Step& step, int index) {
  fail(step.op->name, "Input ", index, " is missing.");
}

/// A host scalar in a device's memory, where a kernel writes it.
Tensor filled(Backend& device, const Tensor& scalar) {
  Tensor element{scalar.dtype, {}, {}, nullptr, device.allocate(scalar.itemsize())};
  element.data = element.buffer.data();
  device.copy(scalar.view({}, {}), element);
  return element.broadcast_to(scalar.shape);
}

}  // namespace

Task::Task(const Step& step, const Bindings& bound, std::unique_ptr<PreparedKernel>* prepared)
    : step_(step),
      bound_(bound),
      slots_(bound.nodes()),
      params_(bound.params(step.results[0])),
      prepared_(prepared),
      device_(step.device),
      backend_(backend_for(device_)) {}

void Task::run() {
  bool all_empty = true;
  for (int i = 0; i < output_count(); ++i) all_empty &= output(i).size() == 0;
  const Kernel kernel = step_.op->kernels[static_cast<int>(device_)];
  if (device_ != DeviceType::cpu && !backend_->obstacle().empty()) {
    fail<std::runtime_error>("eval", "Cannot use the GPU: ", backend_->obstacle(), ".");
  }
  if (all_empty && step_.op != &op::kCollective) {
    for (int i = 0; i < output_count(); ++i) allocate(i);
  } else if (kernel != nullptr) {
    kernel(*this);
  } else {
    run_on_cpu("it has no GPU kernel");
  }
}

void Task::run_on_cpu(std::string_view reason) {
  const Kernel kernel = step_.op->kernels[static_cast<int>(DeviceType::cpu)];
  if (kernel == nullptr) fail<std::runtime_error>("eval", step_.op->name, " has no kernel.");
  const timeline::Span span("CPU fallback", [&] { return cat(step_.op->name, ": ", reason); });
  device_ = DeviceType::cpu;
  backend_ = backend_for(device_);
  prepared_ = nullptr;  // That is the GPU kernel's.
  staged_.clear();
  kernel(*this);
}

Node& Task::operand(int index) const {
  if (index < 0 || index >= input_count()) refuse_input(step_, index);
  return *slots_[step_.operands[index].slot];
}

const Tensor& Task::input(int index) const {
  Node& source = operand(index);
  // A mirror on the host may have been written to.
  if (device_of(source.value) == device_ &&
      (device_ == DeviceType::cpu || source.mirror.load(std::memory_order_acquire) == nullptr)) {
    return source.value;
  }
  staged_.resize(step_.operands.size());
  Tensor& staged = staged_[index];
  if (staged.buffer) return staged;
  // An upload would cut a step's launches, and so its CUDA graph, in two. It pays only for a number
  // that lives on, and keeps its mirror.
  const bool is_passing =
      source.references.load(std::memory_order_acquire) <= step_.operands[index].uses;
  staged = is_passing && device_ != DeviceType::cpu && is_host_scalar(source.value)
               ? filled(*backend_, source.value)
               : value_on(source, device_);
  return staged;
}

const Tensor& Task::input_or_scalar(int index) const {
  const Tensor& value = operand(index).value;
  return !value.buffer && is_host_scalar(value) ? value : input(index);
}

bool Task::is_transferred(int index) const {
  return device_of(operand(index).value) != device_ ||
         step_.operands[index].slot >= bound_.vertex_count();
}

const Tensor& Task::projected(int64_t index) const { return operand(0).tuple[index]; }

int Task::output_count() const {
  const std::vector<Tensor>& tuple = slots_[step_.results[0]]->tuple;
  return static_cast<int>(tuple.empty() ? step_.results.size() : tuple.size());
}

const Tensor& Task::held_input(int index) const { return operand(index).value; }

bool Task::gives_tuple() const { return !result(0).tuple.empty(); }

Node& Task::result(int output) const {
  return *slots_[step_.results[step_.results.size() > 1 ? output : 0]];
}

bool Task::is_traced() const {
  return std::ranges::any_of(step_.results,
                             [&](int32_t slot) { return slots_[slot]->is_traced(); });
}

Tensor& Task::slot(int index) const {
  Node& node = result(index);
  return node.tuple.empty() ? node.value : node.tuple[index];
}

const Tensor& Task::allocate(int output) {
  Tensor& out = slot(output);
  out.strides = row_major_strides(out.shape);
  if (Node& node = result(output);
      device_ == DeviceType::cpu && out.size() <= 1 && node.tuple.empty()) {
    out.data = node.scalar;
  } else {
    out.buffer = backend_->allocate(out.nbytes());
    out.data = out.buffer.data();
  }
  return out;
}

bool Task::donate(int input_index, int output) {
  const Tensor& in = input_or_scalar(input_index);
  const int32_t uses = step_.operands[input_index].uses;
  Tensor& out = slot(output);
  // A traced node keeps its inputs for its derivative. A slice must not keep a far larger buffer.
  const bool is_granted =
      in.buffer && operand(input_index).references.load(std::memory_order_acquire) == uses &&
      !is_traced() && in.buffer.is_exclusive() && in.size() == out.size() &&
      in.itemsize() == out.itemsize() && in.buffer.bytes() <= 2 * in.nbytes() && in.is_row_major();
  donations_.push_back({input_index, output, is_granted});
  if (!is_granted) return false;
  forbid_interrupt();
  in.buffer.expect_writes();
  place(output, in.buffer, in.data, row_major_strides(out.shape));
  return true;
}

const Tensor& Task::donate_any_or_allocate(int output) {
  for (int i = 0; i < input_count(); ++i) {
    if (operand(i).value.buffer && donate(i, output)) return slot(output);
  }
  return allocate(output);
}

const Tensor& Task::donate_or_copy(int input_index, int output) {
  if (!donate(input_index, output)) backend_->copy(input_or_scalar(input_index), allocate(output));
  return slot(output);
}

void Task::alias(const Tensor& source, int output) {
  if (source.buffer) return place(output, source.buffer, source.data, source.strides);
  // The source is held in an input's node, which is about to go.
  Node& node = result(output);
  for (int i = 0; i < input_count() && node.tuple.empty(); ++i) {
    const std::byte* held = operand(i).scalar;
    const std::less<> before;
    if (before(source.data, held) || !before(source.data, held + sizeof(node.scalar))) continue;
    std::memcpy(node.scalar, held, sizeof(node.scalar));
    return place(output, {}, node.scalar + (source.data - held), source.strides);
  }
  backend_->copy(source, allocate(output));
}

void Task::place(int output, Buffer buffer, std::byte* data, const Strides& strides) {
  Tensor& out = slot(output);
  out.strides = strides;
  out.data = data;
  out.buffer = std::move(buffer);
}

void Task::clear_outputs() {
  for (int i = 0; i < output_count(); ++i) slot(i).buffer = {};
  donations_.clear();
}

}  // namespace brazen
