#include "cpu/indexing/index_walk.h"

#include <algorithm>
#include <string>

#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

// Offsets found at a time: enough to hide the indirect calls, and 4 KiB of the first-level cache.
constexpr int64_t kBlock = 512;

// A thread's share of the last axis spans whole cache lines, and repays finding its offset.
constexpr int64_t kLastAxisGrain = 256;

template <class T>
void check_range(const T* values, int64_t count, int64_t length) {
  T lowest = values[0], highest = values[0];
  for (int64_t i = 1; i < count; ++i) {
    lowest = std::min(lowest, values[i]);
    highest = std::max(highest, values[i]);
  }
  for (const T index : {highest, lowest}) {
    if (std::cmp_less(index, -length) || std::cmp_greater_equal(index, length)) {
      fail<std::out_of_range>("index", "Id ", std::to_string(index), " is out of range for ",
                              length, " tokens or classes.");
    }
  }
}

void check_range(Tensor indices, int64_t length) {
  if (indices.size() == 0) return;
  for (int axis = 0; axis < indices.ndim(); ++axis) {
    if (indices.strides[axis] == 0) indices.shape[axis] = 1;
  }
  const Tensor dense = row_major(indices);
  visit_dtype(dense.dtype, [&]<class T>() {
    if constexpr (is_integer(dtype_of<T>)) {
      parallel_for(dense.size(), 4 * kGrain, [&](int64_t begin, int64_t end) {
        check_range(dense.as<T>() + begin, end - begin, length);
      });
    }
  });
}

}  // namespace

template <class T, bool kIsFirst>
void IndexWalk::add_offsets(const Lookup& lookup, Steps indices, Steps table, int64_t count,
                            int64_t* offsets) {
  const T* values = reinterpret_cast<const T*>(lookup.data) + indices.first;
  const auto length = static_cast<uint64_t>(lookup.length);
  const int64_t stride = lookup.stride;
  for (int64_t i = 0; i < count; ++i) {
    const T index = values[i * indices.step];
    auto position = static_cast<uint64_t>(index);
    if constexpr (std::is_signed_v<T>) position += index < 0 ? length : 0;
    const int64_t base = kIsFirst ? table.first + i * table.step : offsets[i];
    const bool found = position < length && (kIsFirst || base != kNoElement);
    offsets[i] = found ? base + static_cast<int64_t>(position) * stride : kNoElement;
  }
}

IndexWalk::IndexWalk(const Params& params, const Tensor& table, const Tensor& values,
                     std::span<const Tensor> indices)
    : shape_(values.shape), strides_{Strides(values.shape.size(), 0), values.strides} {
  const Shape sources = params.list_after<op::IndexingParams>();
  for (int axis = 0; axis < table.ndim(); ++axis) {
    if (sources[axis] != op::kIndexed) {
      if (table.shape[axis] != 1) strides_[kTable][sources[axis]] += table.strides[axis];
      continue;
    }
    const Tensor& index = indices[lookups_.size()];
    const AddOffsets add = visit_dtype(index.dtype, [&]<class T>() -> AddOffsets {
      if constexpr (is_integer(dtype_of<T>)) {
        return lookups_.empty() ? add_offsets<T, true> : add_offsets<T, false>;
      }
      fail("index", "Indices must be integers, not ", index.dtype, ".");
    });
    lookups_.push_back({index.data, table.shape[axis], table.strides[axis], add});
    strides_.push_back(broadcast_strides(index.shape, index.strides, shape_));
  }
  collapse(shape_, strides_);
  origins_.resize(strides_.size(), 0);
  has_rows_ = strides_[kTable].back() == 1 && strides_[kValues].back() == 1 &&
              std::all_of(strides_.begin() + kFirstIndex, strides_.end(),
                          [](const Strides& strides) { return strides.back() == 0; });
}

void IndexWalk::walk(int64_t begin, int64_t end, const void* context,
                     void (*visit)(const void*, const Run&)) const {
  const size_t last = shape_.size() - 1;
  Shape position(shape_.size(), 0);
  Shape at = origins_;
  const auto move = [&](size_t axis, int64_t steps) {
    position[axis] += steps;
    for (size_t i = 0; i < at.size(); ++i) at[i] += steps * strides_[i][axis];
  };
  int64_t rest = begin;
  for (size_t axis = shape_.size(); axis-- > 0 && rest != 0; rest /= shape_[axis]) {
    move(axis, rest % shape_[axis]);
  }

  const auto steps = [&](size_t operand) { return Steps{at[operand], strides_[operand][last]}; };
  int64_t offsets[kBlock];
  while (begin < end) {
    int64_t count = std::min(end - begin, shape_[last] - position[last]);
    if (!has_rows_) count = std::min(count, kBlock);
    const int64_t wanted = has_rows_ ? 1 : count;
    if (lookups_.empty()) {
      for (int64_t i = 0; i < wanted; ++i) offsets[i] = at[kTable] + i * strides_[kTable][last];
    }
    for (size_t i = 0; i < lookups_.size(); ++i) {
      lookups_[i].add_offsets(lookups_[i], steps(kFirstIndex + i), steps(kTable), wanted, offsets);
    }
    visit(context, {count, offsets, at[kValues], strides_[kValues][last]});

    begin += count;
    move(last, count);
    for (size_t axis = last; axis > 0 && position[axis] == shape_[axis]; --axis) {
      move(axis, -shape_[axis]);
      move(axis - 1, 1);
    }
  }
}

IndexWalk::Split IndexWalk::disjoint_split() const {
  Split best{0, 1, 1};
  const int ndim = static_cast<int>(shape_.size());
  // The outermost axis that occupies every thread keeps runs long.
  for (int axis = 0; axis < ndim && best.length / best.grain < thread_count(); ++axis) {
    if (strides_[kTable][axis] == 0) continue;
    const int64_t length = shape_[axis];
    const int64_t grain =
        std::max(grain_for(size() / length), axis == ndim - 1 ? kLastAxisGrain : 1);
    if (length / grain > best.length / best.grain) best = {axis, length, grain};
  }
  return best;
}

IndexWalk IndexWalk::part(const Split& split, int64_t begin, int64_t end) const {
  IndexWalk result = *this;
  if (end - begin == split.length) return result;
  result.shape_[split.axis] = end - begin;
  for (size_t i = 0; i < origins_.size(); ++i)
    result.origins_[i] += begin * strides_[i][split.axis];
  return result;
}

std::vector<Tensor> checked_indices(const Task& task, int first) {
  const bool checks = task.params<op::IndexingParams>().out_of_range == op::OutOfRange::error;
  const Shape sources = task.params().list_after<op::IndexingParams>();
  std::vector<Tensor> indices;
  for (size_t axis = 0; axis < sources.size(); ++axis) {
    if (sources[axis] != op::kIndexed) continue;
    indices.push_back(task.input(first++));
    if (checks) check_range(indices.back(), task.input(0).shape[axis]);
  }
  return indices;
}

}  // namespace brazen::cpu
