#pragma once

#include "brazen/array.h"

namespace brazen {

/// The same values, from an elementwise op: written out in memory of their own, unless the op is
/// fused into its user.
array materialize(const array& a);

}  // namespace brazen
