#include "core/ops/paged.h"

#include <stdexcept>

#include "core/error.h"

namespace brazen {

const Tensor& donate_pool(Task& task, int input, int output) {
  if (task.is_transferred(input)) return task.donate_or_copy(input, output);
  if (!task.donate(input, output)) {
    fail<std::runtime_error>(
        "write_pages",
        "The pool cannot be written in place. It must be a whole row-major array that nothing else "
        "holds or has yet to read, outside any transform but compile.");
  }
  return task.output(output);
}

PagedProblem PagedProblem::of(const Task& task) {
  using Params = op::PagedAttentionParams;
  const auto params = task.params<Params>();
  const auto stored = [&](int input, int64_t width) {
    KeyValues parts{task.input(input), width};
    parts.rows.shape.back() = params.is_packed() ? width / 4 : width;
    if (!params.is_packed()) return parts;
    parts.format = params.format;
    parts.scales = task.input(input + 1);
    parts.biases = task.input(input + 2);
    const int64_t group_size = task.input(input).dim(3) * 4 / parts.scales.dim(3);
    parts.scales.shape.back() = parts.biases.shape.back() = width / group_size;
    return parts;
  };
  const Tensor& q = task.input(Params::kQueries);
  PagedProblem problem{.q = q,
                       .sequences = task.input(Params::kSequences),
                       .pages = task.input(Params::kPages),
                       .k = stored(Params::kKeys, q.dim(2)),
                       .v = stored(params.values_input(), task.output().dim(2)),
                       .scale = static_cast<float>(params.scale),
                       .window = params.window};
  if (params.softcap > 0) {
    problem.scale = static_cast<float>(params.scale / params.softcap);
    problem.cap = static_cast<float>(params.softcap);
  }
  if (params.has_sinks != 0) problem.sinks = task.input_or_scalar(params.sinks_input());
  return problem;
}

}  // namespace brazen
