#pragma once

// The dtypes that the fused ops' composites compute in.

#include "brazen/elementwise.h"

namespace brazen::fast {

/// The array as float32, or as float64 if it is that already.
inline array widened(const array& a) { return astype(a, a.dtype() == float64 ? float64 : float32); }

}  // namespace brazen::fast
