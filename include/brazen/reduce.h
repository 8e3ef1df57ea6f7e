#pragma once

// Ops that combine elements along axes. Half types accumulate in float32, and results never depend
// on the number of threads. `keepdims` leaves each reduced axis in place, with length 1.

#include <utility>

#include "brazen/array.h"

namespace brazen {

/// Booleans and integers narrower than 32 bits give 32-bit results. A sum of so many that it could
/// overflow has 64 bits, as have `count_nonzero` and `cumsum` of that many booleans.
array sum(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array prod(const array& a, const AxisSet& axes = {}, bool keepdims = false);
/// These give NaN if any element is NaN, and fail on an empty axis.
array max(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array min(const array& a, const AxisSet& axes = {}, bool keepdims = false);
std::pair<array, array> minmax(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array all(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array any(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array count_nonzero(const array& a, const AxisSet& axes = {}, bool keepdims = false);

/// The uint32 index of the first NaN, or else of the first extreme. With no axis, `a` counts as
/// flat.
array argmax(const array& a, std::optional<int> axis = std::nullopt, bool keepdims = false);
array argmin(const array& a, std::optional<int> axis = std::nullopt, bool keepdims = false);

array mean(const array& a, const AxisSet& axes = {}, bool keepdims = false);
array median(const array& a, const AxisSet& axes = {}, bool keepdims = false);
/// The sum of squared deviations, divided by the count less `ddof`.
array var(const array& a, const AxisSet& axes = {}, bool keepdims = false, int64_t ddof = 0);
array std(const array& a, const AxisSet& axes = {}, bool keepdims = false, int64_t ddof = 0);

/// log(sum(exp(a))), without overflow.
array logsumexp(const array& a, const AxisSet& axes = {}, bool keepdims = false);
/// exp(a) / sum(exp(a)), without overflow. It is always computed as if `precise` were set: in at
/// least float32.
array softmax(const array& a, const AxisSet& axes = {}, bool precise = false);

/// Running results along an axis, or along the flattened array. `reverse` runs from the end, and
/// without `inclusive` each result leaves its own element out. `dtype` converts `a` first.
array cumsum(const array& a, std::optional<int> axis = std::nullopt, bool reverse = false,
             bool inclusive = true, std::optional<Dtype> dtype = std::nullopt);
array cumprod(const array& a, std::optional<int> axis = std::nullopt, bool reverse = false,
              bool inclusive = true, std::optional<Dtype> dtype = std::nullopt);
array cummax(const array& a, std::optional<int> axis = std::nullopt, bool reverse = false,
             bool inclusive = true);
array cummin(const array& a, std::optional<int> axis = std::nullopt, bool reverse = false,
             bool inclusive = true);
array logcumsumexp(const array& a, std::optional<int> axis = std::nullopt, bool reverse = false,
                   bool inclusive = true);

/// The differences between neighbours along an axis, taken `n` times.
array diff(const array& a, int64_t n = 1, int axis = -1);
/// The sum of conjugate(a) * b along an axis.
array vecdot(const array& a, const array& b, int axis = -1);

}  // namespace brazen
