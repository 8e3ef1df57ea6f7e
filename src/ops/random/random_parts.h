#pragma once

// What the distributions are made from.

#include <optional>
#include <string_view>

#include "brazen/array.h"

namespace brazen::random {

/// The given key, or else one that is split off the calling thread's.
array key_or_next(const OptionalArray& key);

/// The `index`th word of each draw, for draws that need more than 32 bits. Word 0 is `bits`, so the
/// later ones only refine the values that a seed gives.
array word(const Shape& shape, const array& key, uint32_t index);

/// The largest value below 1.
inline double below_one(Dtype dtype) { return 1 - finfo(dtype).eps / 2; }

/// The dtype that a distribution is computed in. A half type has too few values near 1 for a tail.
inline Dtype working_dtype(Dtype dtype) { return dtype == float64 ? float64 : float32; }

/// The value of a constant of one element, such as a Python scalar. With it, a builder can leave
/// out the steps that these parameters do not need.
std::optional<double> known_value(const array& a);

void require_floating(std::string_view op, Dtype dtype);
void require_fit(std::string_view op, std::string_view name, const array& a, const Shape& shape);

}  // namespace brazen::random
