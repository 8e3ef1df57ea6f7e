// The indexing functions that name their axes.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "ops/indexing/gather.h"

namespace brazen {
namespace {

Addressing along_axis(std::string_view op, const array& a, const array& indices, int given_axis) {
  const int axis = normalize_axis(op, given_axis, a.ndim());
  require_integer_indices(op, indices);
  if (indices.ndim() != a.ndim()) {
    fail(op, "Indices of shape ", indices.shape(),
         " must have as many axes as the array, of shape ", a.shape(), ".");
  }
  Shape others = free_shape(a);
  others[axis] = 1;
  if (product(broadcast_shapes(op, others, free_shape(indices))) > 0) {
    require_entries(op, a, axis, indices);
  }
  Addressing addressing{a.ndim(), {}, {indices}};
  for (int i = 0; i < a.ndim(); ++i) addressing.sources.push_back(i == axis ? op::kIndexed : i);
  return addressing;
}

array write_along_axis(std::string_view op, const array& a, const array& indices,
                       const array& values, int given_axis, ScatterMode mode) {
  const Addressing addressing = along_axis(op, a, indices, given_axis);
  if (values.ndim() > a.ndim()) {
    fail(op, "Values of shape ", values.shape(), " have more axes than the array, of shape ",
         a.shape(), ".");
  }
  // On the other axes, all three broadcast against each other.
  Shape shape = broadcast_shapes(op, addressing.domain(a), values.shape());
  const int axis = normalize_axis(op, given_axis, a.ndim());
  Shape index_shape = indices.shape();
  index_shape[axis] = std::exchange(shape[axis], a.shape(axis));
  return Addressing{a.ndim(), addressing.sources, {broadcast_to(indices, index_shape)}}.write(
      broadcast_to(a, shape), values, mode);
}

/// `start + offsets` on an axis of that length. A negative start counts from the end, but the block
/// does not wrap around: what lies outside the axis stays out of range.
array block_positions(const array& start, const array& offsets, int64_t length) {
  const array past_end(length);
  const array wide =
      astype(start.dtype() == uint64 ? minimum(start, array(length, uint64)) : start, int64);
  const array positions = where(wide < 0, wide + past_end, wide) + offsets;
  return where(positions < 0, past_end, positions);
}

/// Addresses a block of shape `sizes` for each element of `starts`.
Addressing blocks(std::string_view op, const array& a, const Arrays& starts, const Axes& axes,
                  const Shape& sizes) {
  const int ndim = a.ndim();
  if (starts.size() != axes.size()) {
    fail(op, "There are ", starts.size(), " indices for ", axes.size(), " axes.");
  }
  const auto fits = [](int64_t size, int64_t length) { return size >= 0 && size <= length; };
  if (!std::ranges::equal(sizes, a.shape(), fits)) {
    fail(op, "A block of shape ", sizes, " does not fit in shape ", a.shape(), ".");
  }
  normalize_axes(op, axes, ndim);
  std::vector<OptionalArray> start_on(ndim);
  Shape start_shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    require_integer_indices(op, starts[i]);
    start_on[normalize_axis(op, axes[i], ndim)] = starts[i];
    start_shape = broadcast_shapes(op, start_shape, starts[i].shape());
  }

  const int leading = static_cast<int>(start_shape.size());
  Addressing addressing{leading + ndim, Shape(ndim, op::kIndexed), {}};
  for (int axis = 0; axis < ndim; ++axis) {
    const auto offsets = [&] {
      return with_trailing_axes(arange(sizes[axis], int64), ndim - 1 - axis);
    };
    if (start_on[axis]) {
      const array start = with_trailing_axes(*start_on[axis], ndim);
      addressing.indices.push_back(
          sizes[axis] == 1 ? start : block_positions(start, offsets(), a.shape(axis)));
    } else if (sizes[axis] < a.shape(axis)) {
      addressing.indices.push_back(offsets());
    } else {
      addressing.sources[axis] = leading + axis;
    }
  }
  return addressing;
}

/// Addresses whole entries of one axis, whose place `indices` takes.
Addressing entries(std::string_view op, const array& a, const array& indices, int given_axis) {
  const int axis = normalize_axis(op, given_axis, a.ndim());
  require_integer_indices(op, indices);
  require_entries(op, a, axis, indices);
  const int added = indices.ndim() - 1;
  Addressing addressing{a.ndim() + added, {}, {with_trailing_axes(indices, a.ndim() - 1 - axis)}};
  for (int i = 0; i < a.ndim(); ++i) addressing.sources.push_back(i < axis ? i : i + added);
  addressing.sources[axis] = op::kIndexed;
  return addressing;
}

/// One scalar for each axis.
Arrays separate_starts(std::string_view op, const array& start_indices) {
  if (start_indices.ndim() > 1) {
    fail(op, "The start indices must be a scalar or a vector, but have shape ",
         start_indices.shape(), ".");
  }
  return start_indices.ndim() == 0 ? Arrays{start_indices} : unstack(start_indices);
}

}  // namespace

void require_integer_indices(std::string_view op, const array& indices) {
  if (!is_integer(indices.dtype()))
    fail(op, "Indices must be integers, not ", indices.dtype(), ".");
}

void require_entries(std::string_view op, const array& table, int axis, const array& indices) {
  if (free_shape(table)[axis] == 0 && product(free_shape(indices)) > 0) {
    fail(op, "Cannot index axis ", axis, " of shape ", table.shape(), ", which is empty.");
  }
}

int64_t normalize_index(std::string_view op, int64_t index, int axis, int64_t length) {
  if (index < -length || index >= length) {
    fail<std::out_of_range>(op, "Index ", index, " is out of range for axis ", axis, ", of length ",
                            length, ".");
  }
  return index < 0 ? index + length : index;
}

array with_trailing_axes(const array& a, int count) {
  // A scalar broadcasts as it is.
  if (count == 0 || a.ndim() == 0) return a;
  Axes axes;
  for (int i = 0; i < count; ++i) axes.push_back(a.ndim() + i);
  return expand_dims(a, axes);
}

array fit_values(std::string_view op, const array& values, const Shape& target) {
  const Shape& given = values.shape();
  const int extra = std::max(0, values.ndim() - static_cast<int>(target.size()));
  const Shape shape = dims(given, extra);
  if (product(dims(given, 0, extra)) != 1 || !broadcasts_to(shape, target)) {
    fail(op, "Cannot broadcast values of shape ", given, " to the selection, of shape ", target,
         ".");
  }
  return extra == 0 ? values : reshape(values, shape);
}

array take(const array& a, const array& indices, std::optional<int> axis) {
  if (!axis) return take(flatten(a), indices, 0);
  return entries("take", a, indices, *axis).read(a);
}

array embedding(const array& indices, const array& w) {
  Addressing rows = entries("embedding", w, indices, 0);
  rows.out_of_range = op::OutOfRange::error;
  return rows.read(w);
}

array take(const array& a, int64_t index, std::optional<int> given_axis) {
  if (!given_axis) return take(flatten(a), index, 0);
  const int axis = normalize_axis("take", *given_axis, a.ndim());
  const int64_t start = normalize_index("take", index, axis, a.shape(axis));
  return squeeze(slice_axis(a, axis, start, start + 1), axis);
}

array take_along_axis(const array& a, const array& indices, std::optional<int> axis) {
  if (!axis) return take_along_axis(flatten(a), indices, 0);
  return along_axis("take_along_axis", a, indices, *axis).read(a);
}

array put_along_axis(const array& a, const array& indices, const array& values,
                     std::optional<int> axis) {
  if (!axis) return reshape(put_along_axis(flatten(a), indices, values, 0), a.shape());
  return write_along_axis("put_along_axis", a, indices, values, *axis, ScatterMode::assign);
}

array scatter_along_axis(const array& a, const array& indices, const array& values, int axis,
                         ScatterMode mode) {
  return write_along_axis("scatter_along_axis", a, indices, values, axis, mode);
}

array gather(const array& a, const Arrays& indices, const Axes& axes, const Shape& slice_sizes) {
  return blocks("gather", a, indices, axes, slice_sizes).read(a);
}

array scatter(const array& a, const Arrays& indices, const array& updates, const Axes& axes,
              ScatterMode mode) {
  const int leading = std::max(0, updates.ndim() - a.ndim());
  const Addressing addressing = blocks("scatter", a, indices, axes, dims(updates.shape(), leading));
  return addressing.write(a, fit_values("scatter", updates, addressing.domain(a)), mode);
}

array scatter_add(const array& a, const Arrays& indices, const array& updates, const Axes& axes) {
  return scatter(a, indices, updates, axes, ScatterMode::add);
}
array scatter_prod(const array& a, const Arrays& indices, const array& updates, const Axes& axes) {
  return scatter(a, indices, updates, axes, ScatterMode::multiply);
}
array scatter_max(const array& a, const Arrays& indices, const array& updates, const Axes& axes) {
  return scatter(a, indices, updates, axes, ScatterMode::max);
}
array scatter_min(const array& a, const Arrays& indices, const array& updates, const Axes& axes) {
  return scatter(a, indices, updates, axes, ScatterMode::min);
}

array slice(const array& a, const array& start_indices, const Axes& axes, const Shape& slice_size) {
  return blocks("slice", a, separate_starts("slice", start_indices), axes, slice_size).read(a);
}

array slice_update(const array& a, const array& update, const array& start_indices,
                   const Axes& axes) {
  constexpr std::string_view kOp = "slice_update";
  // The update fills the leading axes that it lacks, except for those that have a start.
  const int missing = std::max(0, a.ndim() - update.ndim());
  Shape sizes = join(dims(a.shape(), 0, missing),
                     dims(update.shape(), std::max(0, update.ndim() - a.ndim())));
  for (const int axis : normalize_axes(kOp, axes, a.ndim())) {
    if (axis < missing) sizes[axis] = 1;
  }
  return blocks(kOp, a, separate_starts(kOp, start_indices), axes, sizes)
      .write(a, fit_values(kOp, update, sizes), ScatterMode::assign);
}

}  // namespace brazen
