#pragma once

#include "core/graph/op.h"

namespace brazen::op {

/// The Walsh-Hadamard transform of the last axis, whose length is a power of two, times `scale`:
/// entry (i, j) of the matrix is -1 to the number of bits that i and j share. The dtype is float32,
/// float16 or bfloat16, and the sums are in float32.
inline constinit Op kHadamard{"Hadamard"};
struct HadamardParams {
  double scale;
};

}  // namespace brazen::op
