#pragma once

#include <string_view>

#include "core/graph/op.h"

namespace brazen::op {

/// Inputs: x (N, spatial..., C) and w (O, taps..., C / groups), of the output's inexact dtype, with
/// any number of spatial axes. On each of them, output position p and tap t meet position
/// (p * stride + t * kernel_dilation - before) / input_dilation of x, or zero if that is a fraction
/// or lies outside. Output channel o reads the input channels of group o / (O / groups). Half types
/// are summed in float32. Its parameters are a ConvGeometry.
inline constinit Op kConv{"Conv"};

struct ConvAxis {
  int64_t stride, before, after, kernel_dilation, input_dilation;
};

struct ConvGeometry {
  static ConvGeometry of(const Params& params);
  Params params() const;

  /// The output's shape, or an error that names `op` if the settings or the shapes do not fit.
  Shape output_shape(std::string_view op, const Shape& x, const Shape& w) const;

  int64_t groups = 1;
  SmallVector<ConvAxis, 4> axes;
};

/// From the first to the last of `count` elements that lie `dilation` apart.
constexpr int64_t dilated_length(int64_t count, int64_t dilation) {
  return count == 0 ? 0 : (count - 1) * dilation + 1;
}

}  // namespace brazen::op
