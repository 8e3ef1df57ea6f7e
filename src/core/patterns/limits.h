#pragma once

#include <algorithm>
#include <functional>

#include "core/schedule/dag.h"
#include "core/schedule/program.h"

namespace brazen {

/// Whether one Program may read all of `inputs`. They are alive at once, so a long sum of large
/// products must not become one kernel.
template <class VertexOf = std::identity>
bool fits_a_kernel(const Dag& dag, const auto& inputs, VertexOf vertex_of = {}) {
  constexpr int64_t kLargeBytes = int64_t{1} << 20;
  constexpr int32_t kMaxLargeInputs = 6;
  const auto is_large = [&](int32_t input) {
    return dag[input].op != nullptr && dag.bytes(input) >= kLargeBytes;
  };
  return inputs.size() <= Program::kMaxInputs &&
         std::ranges::count_if(inputs, is_large, vertex_of) <= kMaxLargeInputs;
}

}  // namespace brazen
