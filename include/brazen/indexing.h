#pragma once

// Reading and writing elements by position.
//
// Index arrays may have any integer dtype, and a negative index counts from the end. On every
// device, an entry that is out of range reads zero, and a write through it is dropped; only
// `embedding` refuses it. A constant index that is out of range throws std::out_of_range. Repeated
// indices apply in row-major order, so the last assignment wins.

#include <variant>

#include "brazen/array.h"

namespace brazen {

/// Picks entries along an axis, or from the flattened array. `indices` takes the axis's place.
array take(const array& a, const array& indices, std::optional<int> axis = std::nullopt);
array take(const array& a, int64_t index, std::optional<int> axis = std::nullopt);
/// `take(w, indices, 0)`, but an index out of range throws std::out_of_range at evaluation.
array embedding(const array& indices, const array& w);
/// Picks one element for each of `indices`, which broadcasts against `a` on the other axes.
array take_along_axis(const array& a, const array& indices, std::optional<int> axis = -1);
/// `a` with `values` in the places that `take_along_axis` would read.
array put_along_axis(const array& a, const array& indices, const array& values,
                     std::optional<int> axis = std::nullopt);

/// How a written value meets the one in its place.
enum class ScatterMode : int64_t { assign, add, multiply, max, min };

/// `put_along_axis`, combining by `mode`.
array scatter_along_axis(const array& a, const array& indices, const array& values, int axis,
                         ScatterMode mode);

/// Reads a block of shape `slice_sizes` for each element of `indices`, which broadcast together. It
/// starts at `indices[i]` on `axes[i]`, and at 0 elsewhere. The result's shape is that of the
/// indices followed by `slice_sizes`.
array gather(const array& a, const Arrays& indices, const Axes& axes, const Shape& slice_sizes);
/// `a` with `updates`, shaped like the result of `gather`, written to those blocks.
array scatter(const array& a, const Arrays& indices, const array& updates, const Axes& axes,
              ScatterMode mode = ScatterMode::assign);
array scatter_add(const array& a, const Arrays& indices, const array& updates, const Axes& axes);
array scatter_prod(const array& a, const Arrays& indices, const array& updates, const Axes& axes);
array scatter_max(const array& a, const Arrays& indices, const array& updates, const Axes& axes);
array scatter_min(const array& a, const Arrays& indices, const array& updates, const Axes& axes);

/// The block of shape `slice_size` that starts at `start_indices[i]` on `axes[i]`, and at 0
/// elsewhere.
array slice(const array& a, const array& start_indices, const Axes& axes, const Shape& slice_size);
/// `a` with `update` written to the block that starts there.
array slice_update(const array& a, const array& update, const array& start_indices,
                   const Axes& axes);

/// `a` with successive entries of `values` where `mask`, shaped like its leading axes, is true.
/// Values with no more axes than an entry are written to every such place.
array masked_scatter(const array& a, const array& mask, const array& values);

/// For each axis, the int32 indices (int64 past 2^31) of the elements that are not zero. The shape
/// depends on the values, so this evaluates `a`, and fails under `compile` and `vmap`.
Arrays nonzero(const array& a);

/// Python's `start:stop:step`.
struct Slice {
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
};
/// Python's `None`: inserts an axis of length 1.
inline constexpr struct NewAxisTag {
} NewAxis;
/// Python's `...`: stands for every axis that the other entries leave.
inline constexpr struct EllipsisTag {
} Ellipsis;

using Index = std::variant<int64_t, Slice, array, NewAxisTag, EllipsisTag>;
using Indices = SmallVector<Index>;

/// `a[indices]` by NumPy's rules: `index(a, {Slice{1, 5}, 3, rows, NewAxis, Ellipsis})`. A boolean
/// array is read as `nonzero` of it.
array index(const array& a, const Indices& indices);
/// `a` after `a[indices] = values`, or after combining them by `mode`. The values are converted to
/// the dtype of `a` and broadcast.
array index_update(const array& a, const Indices& indices, const array& values,
                   ScatterMode mode = ScatterMode::assign);

}  // namespace brazen
