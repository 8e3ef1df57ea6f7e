// A reduction of an elementwise program's result, of which only a slab exists at a time.

#include "core/patterns/map_reduce.h"

#include <cmath>

#include "core/runtime/backend.h"
#include "cpu/block.h"
#include "cpu/convert.h"
#include "cpu/elementwise.h"
#include "cpu/reduce/reduce.h"
#include "cpu/reduce/slabs.h"

namespace brazen::cpu {
namespace {

using op::Combine;

/// The program's result for a box.
Tensor map(const Program& program, std::span<const Tensor> inputs, const Slab& slab,
           SlabMemory& memory) {
  SmallVector<Tensor, 4> parts;
  for (const Tensor& input : inputs) parts.push_back(slab.of(input));
  SmallVector<const Tensor*, Program::kMaxInputs> sources;
  for (const Tensor& part : parts) sources.push_back(&part);
  Tensor values = memory.tensor(0, slab.shape, program.code.back().dtype);
  const Tensor* const outputs[] = {&values};
  run_program(program, {sources.data(), sources.size()}, outputs, true);
  return values;
}

template <class T>
bool are_finite(const Tensor& dense) {
  const std::span<const T> values(dense.as<T>(), dense.size());
  return std::ranges::all_of(values, [](T value) { return std::isfinite(value); });
}

/// Gives nothing if the unfused steps must do the work.
std::optional<Tensor> reduce_by_slabs(const Task& task, std::span<const Tensor> inputs,
                                      const Shape& whole, const Shape& axes) {
  const bool is_mean = task.params<op::ReduceParams>().combine == Combine::mean;
  const Combine combine = is_mean ? Combine::sum : task.params<op::ReduceParams>().combine;
  // There is only one array of slabs, so they can be larger.
  const Slabs slabs(whole, axes, 2 * kSlabBytes / size_of(task.program().code.back().dtype));
  Shape shape = whole;
  for (const int64_t axis : axes) shape[axis] = slabs.grid[axis];
  const Tensor partials = Tensor::empty(shape, compute_dtype(task.program().code.back().dtype));
  slabs.for_each([&](const Slab& slab, SlabMemory& memory) {
    const Tensor totals = reduce(combine, map(task.program(), inputs, slab, memory), axes);
    Shape first = slab.first;
    for (const int64_t axis : axes) first[axis] = slab.number[axis];
    convert(totals, Slab::part(partials, first, totals.shape));
  });
  Tensor totals = reduce(combine, partials, axes);
  if (!is_mean) return totals;
  divide_in_place(totals, product(whole) / totals.size());
  // A sum may have overflowed where its mean would not.
  if (totals.dtype == float32 && !are_finite<float>(totals)) return std::nullopt;
  if (totals.dtype == float64 && !are_finite<double>(totals)) return std::nullopt;
  return totals;
}

void map_reduce_kernel(Task& task) {
  SmallVector<Tensor, 4> inputs;
  for (int i = 0; i < task.input_count(); ++i) inputs.push_back(untransposed(task.input(i)));
  const Shape& whole = task.bound().shape(task.plan<MapReduce>().mapped);
  const Shape axes = task.params().list_after<op::ReduceParams>();
  std::optional<Tensor> results = reduce_by_slabs(task, inputs, whole, axes);
  if (!results) {
    const Slab all{.first = Shape(whole.size(), 0), .shape = whole};
    SlabMemory memory;
    results = reduce(task.params<op::ReduceParams>().combine,
                     map(task.program(), inputs, all, memory), axes);
  }
  // Reductions of row-major values are row-major.
  const Shape& shape = task.output().shape;
  task.alias(converted(results->view(shape, row_major_strides(shape)), task.output().dtype));
}

bool supports(const Step& step, const Bindings& bound) {
  const int32_t mapped = static_cast<const MapReduce&>(*step.plan).mapped;
  return repays_slabs(bound.shape(mapped), size_of(bound.dtype(mapped)));
}

const RegisterSupport kSupport(op::kMapReduce, DeviceType::cpu, supports);
const RegisterKernel kMapReduce(op::kMapReduce, DeviceType::cpu, map_reduce_kernel);

}  // namespace
}  // namespace brazen::cpu
