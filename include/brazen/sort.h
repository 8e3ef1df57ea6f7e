#pragma once

// Ordering. It is ascending and stable, NaN comes last, -0 equals 0, and complex numbers compare by
// their real and then their imaginary parts. With no axis, the array counts as flat. Indices are
// uint32.

#include <string_view>

#include "brazen/array.h"

namespace brazen {

array sort(const array& a, std::optional<int> axis = -1);
array argsort(const array& a, std::optional<int> axis = -1);

/// Puts at position `kth` the element that sorting would, with the elements that sort before it in
/// front and the others behind, each in an unspecified order.
array partition(const array& a, int64_t kth, std::optional<int> axis = -1);
array argpartition(const array& a, int64_t kth, std::optional<int> axis = -1);

/// The k largest elements, in an unspecified order.
array topk(const array& a, int64_t k, std::optional<int> axis = -1);

/// Where each of `values` would go in a sorted vector: to the "left" or "right" of its equals.
array searchsorted(const array& sorted_sequence, const array& values,
                   std::string_view side = "left");

/// The sorted distinct elements, followed by those that are asked for of: where each first occurs
/// in the flattened array, which of them each element of `a` is, and how often each occurs.
///
/// With `size`, they are cut to that many or padded with `fill_value` (by default the smallest).
/// Without it, this evaluates `a`, and fails under `compile` and `vmap`.
Arrays unique(const array& a, std::optional<int64_t> size = std::nullopt, bool return_index = false,
              bool return_inverse = false, bool return_counts = false,
              const OptionalArray& fill_value = std::nullopt);

}  // namespace brazen
