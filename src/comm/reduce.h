#pragma once

#include <cstddef>

#include "comm/call.h"

namespace brazen::comm {

/// Combines `bytes` of `a` and `b` into `out`, which may be either. Nothing need be aligned.
using Reducer = void (*)(const void* a, const void* b, void* out, size_t bytes);

/// The maximum and minimum do not depend on the order of their operands, down to the sign of a zero
/// and the bits of a NaN.
Reducer reducer(Kind kind, Dtype dtype);

}  // namespace brazen::comm
