#pragma once

#include <functional>
#include <span>

#include "brazen/array.h"

namespace brazen {

/// `eval` on any run of arrays.
void evaluate(std::span<const array> arrays);

/// Runs `inspect` while nothing is being evaluated, so that it may follow any node's inputs.
void with_graph_at_rest(const std::function<void()>& inspect);

}  // namespace brazen
