#pragma once

#include "brazen/array.h"

namespace brazen {

/// `value`, broadcast to `shape` and converted to `dtype` (by default its own).
array full(const Shape& shape, const array& value, std::optional<Dtype> dtype = std::nullopt);
array zeros(const Shape& shape, Dtype dtype = float32);
array ones(const Shape& shape, Dtype dtype = float32);
array full_like(const array& a, const array& value, std::optional<Dtype> dtype = std::nullopt);
array zeros_like(const array& a, std::optional<Dtype> dtype = std::nullopt);
array ones_like(const array& a, std::optional<Dtype> dtype = std::nullopt);

/// start, start + step, ... up to but not including stop.
array arange(double start, double stop, double step, Dtype dtype = float32);
/// The same for integers, which stay exact past 2^53.
array arange_int(int64_t start, int64_t stop, int64_t step = 1, Dtype dtype = int32);
/// 0, 1, ... count - 1.
array arange(int64_t count, Dtype dtype = int32);
array linspace(double start, double stop, int64_t count = 50, bool endpoint = true,
               Dtype dtype = float32);

/// An n by m matrix with ones on diagonal k.
array eye(int64_t n, std::optional<int64_t> m = std::nullopt, int64_t k = 0, Dtype dtype = float32);
array identity(int64_t n, Dtype dtype = float32);
/// An n by m matrix with ones on and below diagonal k.
array tri(int64_t n, std::optional<int64_t> m = std::nullopt, int64_t k = 0, Dtype dtype = float32);
/// Zeroes what lies above diagonal k of the last two axes.
array tril(const array& a, int64_t k = 0);
/// Zeroes what lies below diagonal k of the last two axes.
array triu(const array& a, int64_t k = 0);

}  // namespace brazen
