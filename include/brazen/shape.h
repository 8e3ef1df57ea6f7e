#pragma once

// Ops that rearrange elements. Most give a view of their input, at no cost.

#include "brazen/array.h"

namespace brazen {

/// One length may be -1, and is then inferred.
array reshape(const array& a, const Shape& shape);
/// Merges the axes from `start_axis` to `end_axis`, inclusive.
array flatten(const array& a, int start_axis = 0, int end_axis = -1);
/// Splits one axis into `shape`, where one length may be -1.
array unflatten(const array& a, int axis, const Shape& shape);
/// Inserts axes of length 1; `axes` are their places in the result.
array expand_dims(const array& a, const AxisSet& axes);
/// Removes axes of length 1.
array squeeze(const array& a, const AxisSet& axes = {});
array atleast_1d(const array& a);
array atleast_2d(const array& a);
array atleast_3d(const array& a);

/// Axis i of the result is axis `axes[i]` of `a`. By default the order is reversed.
array transpose(const array& a, const AxisSet& axes = {});
array swapaxes(const array& a, int axis1, int axis2);
array moveaxis(const array& a, int source, int destination);
/// Swaps the last two axes.
array matrix_transpose(const array& a);

array broadcast_to(const array& a, const Shape& shape);
Arrays broadcast_arrays(const Arrays& arrays);
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// `a[start:stop:step]` on every axis, with Python's rules for negative and out-of-range bounds.
/// Empty `steps` are all 1.
array slice(const array& a, const Shape& starts, const Shape& stops, const Shape& steps = {});
/// `a[start:stop:step]` on one axis.
array slice_axis(const array& a, int axis, int64_t start, int64_t stop, int64_t step = 1);
/// `a` with that slice replaced by `update`, which is converted and broadcast to fit.
array slice_update(const array& a, const array& update, const Shape& starts, const Shape& stops,
                   const Shape& steps = {});
array flip(const array& a, const AxisSet& axes = {});

/// Cuts an axis into equal parts.
Arrays split(const array& a, int64_t sections, int axis = 0);
/// Cuts an axis before each of `indices`.
Arrays split_at(const array& a, const Shape& indices, int axis = 0);
Arrays unstack(const array& a, int axis = 0);

/// Views the elements of `a`, taken in row-major order, under another layout. It must stay inside.
array as_strided(const array& a, const Shape& shape, const Strides& strides, int64_t offset = 0);
/// Reads the same bytes as another dtype; the last axis changes length to suit.
array view(const array& a, Dtype dtype);
/// The same values in row-major memory, or, if allowed and already so, in column-major memory.
array contiguous(const array& a, bool allow_col_major = false);
/// The same values, with no derivative.
array stop_gradient(const array& a);
/// The same values as `inputs`, evaluated only after `dependencies`.
Arrays depends(const Arrays& inputs, const Arrays& dependencies);

array concatenate(const Arrays& arrays, int axis = 0);
array stack(const Arrays& arrays, int axis = 0);
/// Repeats each element along an axis, or along the flattened array.
array repeat(const array& a, int64_t repeats, std::optional<int> axis = std::nullopt);
array tile(const array& a, const Shape& repeats);
/// Shifts elements cyclically. One shift may serve all `axes`; with none, the array counts as flat.
array roll(const array& a, const Shape& shifts, const AxisSet& axes = {});

enum class PadMode : uint8_t { constant, edge, reflect, symmetric };
/// Adds `before[i]` and `after[i]` elements to axis i. `value`, by default 0, is the constant.
array pad(const array& a, const Shape& before, const Shape& after, PadMode mode = PadMode::constant,
          const OptionalArray& value = std::nullopt);

}  // namespace brazen
