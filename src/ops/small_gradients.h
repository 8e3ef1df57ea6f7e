#pragma once

#include "brazen/array.h"

// A mean loss spreads its gradient over tokens times classes, which leaves most elements below
// float16's least value. Rounded to nearest they all vanish, although their sum is most of the
// gradient. Scaling the loss would need state, could overflow, and would mislead custom rules.

namespace brazen {

/// Whether `input` is float16, with rows so long that its gradient's smallest elements matter.
bool needs_small_gradients(const array& input);

/// A float32 gradient as float16. Subnormal values are dithered, and so are right on average.
array narrow_gradient(const array& gradient);

}  // namespace brazen
