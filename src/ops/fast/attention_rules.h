#pragma once

// What the builders and rules of contiguous and paged attention share.

#include "brazen/elementwise.h"
#include "ops/infer.h"

namespace brazen::fast {

inline void require_window(const Inference& in, int64_t window) {
  if ((window <= 0 && window != -1) || window > INT32_MAX) {
    fail(in.name, "window_size must be positive, or -1 for none, but is ", window, ".");
  }
}

inline void require_sinks(const Inference& in, int input, int64_t heads) {
  if (in.shape(input) != Shape{heads}) {
    fail(in.name, "The sinks must have shape (", heads, ",), but have ", in.shape(input), ".");
  }
}

/// A mask or the sinks as `dtype`, which they must not widen.
inline array as_scores(std::string_view name, std::string_view what, const array& a, Dtype dtype) {
  if (promote_types(a.dtype(), dtype) != dtype) {
    fail(name, "The dtype of the ", what, ", ", a.dtype(), ", does not promote to the inputs' ",
         dtype, ".");
  }
  return astype(a, dtype);
}

}  // namespace brazen::fast
