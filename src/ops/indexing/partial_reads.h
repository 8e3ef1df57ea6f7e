#pragma once

// The vjp of an op that reads a part of an array is zero everywhere else. These add that part to a
// `total` where it lies, so that n reads of an array do not cost n whole arrays.

#include "ops/rules.h"

namespace brazen {

array add_slice_vjp(const Call& call, const array& cotangent, const array& total);
array add_gather_vjp(const Call& call, const array& cotangent, const array& total);

}  // namespace brazen
