#pragma once

// Brings evaluated values to the device that needs them.
//
// A node's `value` stays where it was made. Its copy on the other device is its twin, which lives
// as long as the node, so weights cross the bus once. Host memory that others may write, because it
// is borrowed or on loan, crosses each time that it is used.

#include <cstdint>
#include <functional>

#include "core/node.h"

namespace brazen {

struct Twin {
  Tensor copy;            ///< Has no buffer until it is made. One on the host never changes place.
  int loans = 0;          ///< Of the host's side.
  bool was_lent = false;  ///< Since the accelerator's side was last made equal to it.
  bool is_exposed = false;  ///< Another library may write to the accelerator's side.
};

/// For the thread that is running kernels.
Tensor value_on(Node& node, DeviceType device);

/// The value in host memory that lives as long as the node.
const Tensor& host_value(Node& node);
/// The value in host memory, without making a twin of a large one.
Tensor peek(Node& node);

/// Between these, the memory of `host_value` may be written.
void begin_loan(Node& node);
void end_loan(Node& node) noexcept;

/// From now on, the host reads a value on the accelerator afresh each time.
void expose_on_accelerator(Node& node);

/// Whether the accelerator has finished a batch. Batch 0 stands for none.
bool is_ready(uint64_t batch);
/// Calls `poll`, which may throw, several times a second.
void wait_for_batch(uint64_t batch, const std::function<void()>& poll = {});

}  // namespace brazen
