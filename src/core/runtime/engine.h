#pragma once

#include <functional>
#include <span>

#include "brazen/array.h"
#include "brazen/stream.h"

namespace brazen {

/// `eval` on any run of arrays.
void evaluate(std::span<const array> arrays);

/// Runs `inspect` while nothing is being evaluated, so that it may follow any node's inputs.
void with_graph_at_rest(const std::function<void()>& inspect);

/// Runs `work` while nothing is being evaluated on one device.
void with_eval_lock(DeviceType device, const std::function<void()>& work);

/// Runs `wait` as an evaluation would run, such as without an interpreter's lock, and then lets the
/// host interrupt.
void wait_outside_host(const std::function<void()>& wait);

/// Lets the host interrupt, by throwing.
using Poll = std::function<void()>;
/// The same, for a long wait that polls now and then.
void wait_outside_host(const std::function<void(const Poll&)>& wait);

/// For a kernel to ask whether it runs in the background while no thread waits for it.
bool runs_unawaited();

/// For a kernel that waits for another process, to call now and then. It throws to interrupt.
void poll_from_kernel();

}  // namespace brazen
