#pragma once

// The dtypes that the fused ops take, and that their composites compute in.

#include <string_view>

#include "brazen/elementwise.h"
#include "core/error.h"

namespace brazen::fast {

/// The array as float32, or as float64 if it is that already.
inline array widened(const array& a) { return astype(a, a.dtype() == float64 ? float64 : float32); }

inline void require_floating(std::string_view op, Dtype dtype) {
  if (!is_floating(dtype)) fail(op, "Expected a real floating dtype, but got ", dtype, ".");
}

}  // namespace brazen::fast
