#pragma once

// Brings evaluated values to the device that needs them.
//
// A node's `value` stays where it was made. Its copy on the other device is its mirror, which lives
// as long as the node, so weights cross the bus once.
//
// Other libraries may write to either side, through an export, and never say so. NumPy even takes a
// writable export just to copy an array. So an export of the host's side takes a snapshot of the
// bytes that both sides share, and what differs from it later is the host's writes.

#include <cstdint>
#include <functional>

#include "core/graph/node.h"

namespace brazen {

struct Mirror {
  Tensor copy;      ///< Has no buffer until it is made. One on the host never changes place.
  int exports = 0;  ///< Of the host's side, and still alive.
  /// The host's bytes when the sides last agreed. It goes once there is no export, and no write
  /// that the accelerator lacks.
  Buffer snapshot;
  /// Counts exports and write-backs, either of which outdates a transfer that is under way.
  uint64_t version = 0;

  // The rest is for a value on the accelerator.
  Tensor replacement;  ///< Stands for a value that was written to, but shares its memory.
  uint64_t batch = 0;  ///< That carries the last write to the accelerator.
};

/// For the thread that has the eval lock of `device`.
Tensor value_on(Node& node, DeviceType device);

/// The value in host memory that lives as long as the node.
const Tensor& host_value(Node& node);
/// Those of `host_value`, which this reads again only if it must.
const Strides& host_strides(Node& node);
/// The value in host memory, without making a mirror of a large one.
Tensor peek(Node& node);

/// For a node that has just been computed. If it and `sibling_bytes` need only a small part of the
/// memory that it is a view of, it gets a copy, so that the rest can be freed or written in place.
void release_spare_memory(Node& node, int64_t sibling_bytes);

/// Whether anything but `node` reads the memory that holds its value, on either device.
bool shares_memory(Node& node);
/// Whether another library may write to that memory.
bool is_open_to_writes(Node& node);
/// Gives `target` the present value of `source`, in memory of its own.
void copy_value(Node& source, Node& target);

/// Between these, the memory of `host_value` may be written.
void begin_export(Node& node);
void end_export(Node& node) noexcept;

/// Set by a thread whose exceptions nobody sees. An error that a kernel on the accelerator found is
/// then thrown again by the next wait.
inline constinit thread_local bool drops_errors = false;

/// Whether the accelerator has finished a batch. Batch 0 stands for none.
bool is_ready(uint64_t batch);
/// Calls `poll`, which may throw, several times a second.
void wait_for_batch(uint64_t batch, const std::function<void()>& poll = {});

}  // namespace brazen
