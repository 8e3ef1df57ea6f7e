#pragma once

// Ops that round values to a quantized format.

#include "core/graph/op.h"

namespace brazen::op {

/// Inputs: a float32, float16 or bfloat16 array whose last axis is a whole number of groups, and
/// optionally a float32 one: for nvfp4 a global scale with one element, or for a GGUF mode the
/// importance of each column, with one row for each matrix. Gives the "weights" of quantized.h, as
/// quant/encode.h defines them: a tuple, unless the packed array is all there is.
/// Affine scales and biases have the input's dtype.
inline constinit Op kQuantize{"Quantize"};

/// Inputs: `qqmm(x, w)` with no derivative; the plain matrices x and w; and either both of their
/// global scales or neither. Gives its first input. It is there for its derivatives, which are
/// quantized products themselves.
inline constinit Op kQQMM{"QQMM"};

/// For both of the above.
struct QuantizeParams {
  int64_t format;  ///< Format::id.
};

}  // namespace brazen::op
