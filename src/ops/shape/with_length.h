#pragma once

#include "brazen/shape.h"
#include "core/layout.h"

namespace brazen {

/// Cuts the end off an axis, or pads it with zeros.
inline array with_length(const array& a, int axis, int64_t length) {
  if (a.shape(axis) == length) return a;
  if (a.shape(axis) > length) return slice_axis(a, axis, 0, length);
  Shape after(a.ndim(), 0);
  after[normalize_axis("pad", axis, a.ndim())] = length - a.shape(axis);
  return pad(a, Shape(a.ndim(), 0), after);
}

}  // namespace brazen
