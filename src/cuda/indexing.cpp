// Gather and Scatter. With more indices or unmergeable axes than the kernels take, they run on the
// CPU.

#include "core/ops/indexing.h"

#include <algorithm>

#include "core/runtime/backend.h"
#include "cuda/device/faults.h"
#include "cuda/kernels/indexing_args.h"
#include "cuda/launch/launch.h"
#include "cuda/sort/argsort.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void throw_bad_index() {
  fail<std::out_of_range>("index", "The id of a token or class is out of range.");
}

/// The strides, over a domain, of a table and of each index input.
class Operands {
 public:
  Operands(const Task& task, const Shape& domain, const Strides& table_strides, int first_index)
      : checks_(task.params<op::IndexingParams>().out_of_range == op::OutOfRange::error) {
    const Shape sources = task.params().list_after<op::IndexingParams>();
    const Shape& table_shape = task.input(0).shape;
    strides_.emplace_back(domain.size(), 0);
    for (size_t axis = 0; axis < sources.size(); ++axis) {
      if (sources[axis] != op::kIndexed) {
        if (table_shape[axis] > 1) strides_[0][sources[axis]] = table_strides[axis];
        continue;
      }
      // A copy, so that a table that is also an index is not donated.
      const Tensor& index = indices_.emplace_back(task.input(first_index++));
      strides_.push_back(broadcast_strides(index.shape, index.strides, domain));
      lookups_.push_back({index_array(index), table_shape[axis], table_strides[axis]});
    }
  }

  const Strides& table() const { return strides_[0]; }

  /// Whether positions along an axis share their indices, and go to different elements.
  bool is_column(size_t axis) const {
    return table()[axis] != 0 &&
           std::all_of(strides_.begin() + 1, strides_.end(),
                       [=](const Strides& index) { return index[axis] == 0; });
  }

  /// `shape` is the domain, or the domain with some axes cut to length 1.
  [[nodiscard]] bool address(const Shape& shape, Addressing& addressing) const {
    std::vector<Strides> strides = strides_;
    Steps steps[1 + kMaxLookups];
    if (lookups_.size() > kMaxLookups || !make_walk(shape, strides, addressing.walk, steps))
      return false;
    addressing.table = steps[0];
    addressing.fault = checks_ ? fault_flag(throw_bad_index) : Fault{};
    addressing.lookup_count = static_cast<int>(lookups_.size());
    for (size_t i = 0; i < lookups_.size(); ++i) {
      addressing.lookups[i] = lookups_[i];
      addressing.lookups[i].steps = steps[1 + i];
    }
    return true;
  }

 private:
  bool checks_;
  std::vector<Strides> strides_;
  std::vector<Tensor> indices_;
  std::vector<Lookup> lookups_;
};

Launch for_each(int64_t count) {
  return {ceil_div(count, kIndexingThreads), kIndexingThreads, 0, true};
}

/// Whether whole rows are gathered, from aligned places.
bool moves_in_packs(const Addressing& addressing, const Tensor& table, int64_t width) {
  const auto is_whole = [=](int64_t count) { return count % width == 0; };
  const int64_t* steps = addressing.table.along;
  return steps[0] == 1 && is_whole(addressing.walk.lengths[0].divisor) &&
         reinterpret_cast<intptr_t>(table.data) % 16 == 0 &&
         std::all_of(steps + 1, steps + addressing.walk.ndim, is_whole) &&
         std::all_of(addressing.lookups, addressing.lookups + addressing.lookup_count,
                     [&](const Lookup& lookup) {
                       return lookup.steps.along[0] == 0 && is_whole(lookup.stride);
                     });
}

void gather_kernel(Task& task) {
  const Shape domain = task.output().shape;
  const Tensor& table = task.input(0);
  GatherArgs args{table.data, nullptr, product(domain)};
  if (!Operands(task, domain, table.strides, 1).address(domain, args.addressing))
    return task.run_on_cpu("it has too many index arrays or axes");
  args.output = task.allocate().data;
  const int64_t widest = 16 / table.itemsize();
  const int64_t width = moves_in_packs(args.addressing, table, widest) ? widest : 1;
  launch(kernel("gather.cuh", "gather", word_of(table.dtype), width), for_each(args.count / width),
         args);
}

void scatter_kernel(Task& task) {
  // In the order of ScatterMode.
  constexpr std::string_view kRows[] = {"Assign", "row::add", "row::multiply", "row::maximum",
                                        "row::minimum"};
  const Shape domain = op::indexing_domain(op::kScatter, task);
  if (checked_size("scatter", domain) == 0) return task.alias(task.input(0));
  const Tensor updates = task.input(1).broadcast_to(domain);
  const Operands operands(task, domain, row_major_strides(task.output().shape), 2);
  Shape points = domain, columns = domain;
  for (size_t axis = 0; axis < domain.size(); ++axis)
    (operands.is_column(axis) ? points : columns)[axis] = 1;

  ScatterKeysArgs located{nullptr, product(points)};
  ScatterArgs args{nullptr, updates.data,  nullptr,
                   nullptr, located.count, divider_by(product(columns))};
  Strides by_point[] = {updates.strides}, by_column[] = {operands.table(), updates.strides};
  if (located.count > INT32_MAX || !operands.address(points, located.addressing) ||
      !make_walk(points, by_point, args.point_walk, {&args.point_updates, 1}) ||
      !make_walk(columns, by_column, args.column_walk, args.column_steps)) {
    return task.run_on_cpu("it has too many points, index arrays or axes");
  }

  const Tensor keys = empty({located.count}, task.output().size() < UINT32_MAX ? uint32 : uint64);
  args.keys = located.keys = keys.data;
  launch(kernel("scatter.cuh", "scatter_keys", keys.dtype), for_each(located.count), located);
  const Tensor order = located.count > 1 ? argsort_rows(keys) : Tensor{};
  args.order = order.as<uint32_t>();
  const ScatterMode mode = task.params<op::IndexingParams>().mode;
  const GpuKernel& scatter =
      kernel("scatter.cuh", "scatter",
             mode == ScatterMode::assign ? word_of(updates.dtype) : updates.dtype, keys.dtype,
             kRows[static_cast<size_t>(mode)]);
  args.table = task.donate_or_copy(0).data;
  launch(scatter, for_each(product(domain)), args);
}

const RegisterKernel kGather(op::kGather, DeviceType::gpu, gather_kernel);
const RegisterKernel kScatter(op::kScatter, DeviceType::gpu, scatter_kernel);

}  // namespace
}  // namespace brazen::cuda
