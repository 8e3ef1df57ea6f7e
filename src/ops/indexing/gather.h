#pragma once

// What the indexing, sorting and random builders share.

#include <string_view>

#include "core/graph/node.h"
#include "core/ops/indexing.h"

namespace brazen {

/// Which element of a table each position of a domain stands for; see core/ops/indexing.h.
struct Addressing {
  int ndim;
  /// For each axis of the table, an axis of the domain or op::kIndexed.
  Shape sources;
  Inputs indices;
  op::OutOfRange out_of_range = op::OutOfRange::skipped;

  array read(const array& table) const;
  /// `updates` is converted to the table's dtype, and is broadcast.
  array write(const array& table, const array& updates, ScatterMode mode) const;
  /// The shape that `read` gives.
  Shape domain(const array& table) const;
};

void require_integer_indices(std::string_view op, const array& indices);

/// Fails if no index could be right, because the table's axis is empty.
void require_entries(std::string_view op, const array& table, int axis, const array& indices);

/// A constant index as a number in [0, length), or an error that names `op`.
int64_t normalize_index(std::string_view op, int64_t index, int axis, int64_t length);

/// `a` with `count` more axes of length 1 at the end.
array with_trailing_axes(const array& a, int count);

/// `values` without leading axes of length 1 that `target` lacks. Fails unless it then broadcasts
/// to `target`.
array fit_values(std::string_view op, const array& values, const Shape& target);

/// The narrower of int32 and int64 that holds `count`.
constexpr Dtype index_dtype_for(int64_t count) { return count > INT32_MAX ? int64 : int32; }

/// Evaluates a scalar that the shape of an op's result depends on.
int64_t evaluate_length(std::string_view op, const array& length);

/// `nonzero` of a boolean array, with errors that name `op`.
Arrays true_positions(std::string_view op, const array& mask);

}  // namespace brazen
