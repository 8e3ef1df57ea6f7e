// Device memory that is shared with other libraries. Their streams are unknown, so each hand-over
// waits for the whole device.

#include <algorithm>

#include "brazen/cuda.h"
#include "core/graph/node.h"
#include "core/memory/placement.h"
#include "core/runtime/backend.h"
#include "core/runtime/engine.h"
#include "cuda/device/driver.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void finish_all_streams() {
  queue();
  check(BRAZEN_SYMBOL(driver(), cuCtxSynchronize)(), "cuCtxSynchronize");
}

void finish_before_release() noexcept {
  try {
    if (is_started()) finish_all_streams();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next call says why, if there is one
  }
}

Tensor copy_of(const Tensor& tensor) {
  Tensor result = empty(tensor.shape, tensor.dtype);
  copy(tensor, result);
  return result;
}

struct BorrowedBlock : Buffer::Block {
  std::function<void()> release;
};

void return_borrowed(Buffer::Block* block) noexcept {
  auto* borrowed = static_cast<BorrowedBlock*>(block);
  finish_before_release();
  if (borrowed->release) borrowed->release();
  delete borrowed;
}

}  // namespace

SharedMemory share(const array& a, bool copied) {
  gpu();
  a.eval();
  Node& node = *a.node();
  Tensor value;
  with_eval_lock(DeviceType::gpu, [&] {
    value = is_host_scalar(node.value) ? node.value : value_on(node, DeviceType::gpu);
    // Consumers may write, and few take a negative stride.
    copied = copied || device_of(node.value) == DeviceType::cpu || value.buffer.is_borrowed() ||
             std::ranges::any_of(value.strides, [](int64_t stride) { return stride < 0; });
    if (copied) {
      value = copy_of(value);
    } else {
      value.buffer.mark_exported();
    }
  });
  wait_outside_host(finish_queue);
  const auto release = [](const Buffer* held) {
    finish_before_release();
    delete held;
  };
  return {value.data, value.strides,
          std::shared_ptr<const Buffer>(new Buffer(value.buffer), release), copied};
}

array borrow(void* data, const Shape& shape, const Strides& strides, Dtype dtype,
             std::function<void()> release, bool copied) {
  const int64_t bytes = checked_size("array", shape) * size_of(dtype);
  if (strides.size() != shape.size()) {
    fail("array", "The shape ", shape, " and the strides ", strides, " differ in length.");
  }
  wait_outside_host(finish_all_streams);
  auto* first = static_cast<std::byte*>(data);
  Buffer buffer(new BorrowedBlock{{.data = first,
                                   .bytes = bytes,
                                   .destroy = return_borrowed,
                                   .device = DeviceType::gpu,
                                   .borrowed = true},
                                  std::move(release)});
  const Tensor value{dtype, shape, strides, first, std::move(buffer)};
  array result = make_leaf(copied ? copy_of(value) : value);
  result.node()->stream = default_stream(DeviceType::gpu);
  result.node()->batch = accelerator().open_batch();
  return result;
}

}  // namespace brazen::cuda
