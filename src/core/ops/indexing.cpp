#include "core/ops/indexing.h"

#include <algorithm>

#include "core/runtime/backend.h"

namespace brazen::op {

Shape indexing_domain(const Op& op, const Params& params, std::span<const Shape> inputs) {
  const int64_t ndim = params.as<IndexingParams>().ndim;
  const OutOfRange rule = params.as<IndexingParams>().out_of_range;
  const Shape sources = params.list_after<IndexingParams>();
  const size_t fixed_inputs = &op == &kScatter ? 2 : 1;
  const auto is_source = [&](int64_t source) { return source >= kIndexed && source < ndim; };
  if (ndim < 0 || ndim > kMaxDims || rule < OutOfRange::skipped || rule > OutOfRange::error ||
      inputs.size() != fixed_inputs + std::ranges::count(sources, kIndexed) ||
      sources.size() != inputs[0].size() || !std::ranges::all_of(sources, is_source)) {
    fail(op.name, "Cannot make ", ndim, " axes from ", inputs.size(), " inputs by ", sources, ".");
  }

  Shape domain(ndim, 1);
  for (size_t axis = 0; axis < sources.size(); ++axis) {
    if (sources[axis] == kIndexed) continue;
    if (domain[sources[axis]] != 1) fail(op.name, "An axis is repeated in ", sources, ".");
    domain[sources[axis]] = inputs[0][axis];
  }
  for (const Shape& shape : inputs.subspan(1)) {
    if (shape.size() > domain.size()) {
      fail(op.name, "Shape ", shape, " has more axes than ", domain, ".");
    }
    domain = broadcast_shapes(op.name, domain, shape);
  }
  return domain;
}

Shape indexing_domain(const Op& op, const Task& task) {
  SmallVector<Shape, 4> shapes;
  for (int i = 0; i < task.input_count(); ++i) shapes.push_back(task.input(i).shape);
  return indexing_domain(op, task.params(), shapes);
}

}  // namespace brazen::op
