#pragma once

#include "brazen/array.h"
#include "core/scalar/function.h"

namespace brazen {

/// The same values, from an elementwise op: written out in memory of their own, unless the op is
/// fused into its user.
array materialize(const array& a);

/// Promotes the operands by the function's type rule, and applies it.
array apply_scalar(scalar::Function function, const array& a);
array apply_scalar(scalar::Function function, const array& a, const array& b);

/// `value` where `condition` holds, and otherwise zero.
array only(const array& condition, const array& value);

/// A power of two near `size`, which is float32 or float64. Dividing numbers of that size by it
/// rounds nothing, and leaves squares that neither overflow nor vanish. It has no derivative.
array unit_for(const array& size);

}  // namespace brazen
