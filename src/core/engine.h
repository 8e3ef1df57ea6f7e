#pragma once

#include <functional>
#include <span>

#include "brazen/array.h"

namespace brazen {

/// `eval` on any run of arrays.
void evaluate(std::span<const array> arrays);

/// Runs `inspect` while nothing is being evaluated, so that it may follow any node's inputs.
void with_graph_at_rest(const std::function<void()>& inspect);

/// Runs `wait` as an evaluation would run, such as without an interpreter's lock, and then lets the
/// host interrupt.
void wait_outside_host(const std::function<void()>& wait);

}  // namespace brazen
