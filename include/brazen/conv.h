#pragma once

// Convolutions, with channels last: the input is (batch, spatial..., channels) and the weight is
// (output channels, spatial..., channels / groups). A setting has one value for each spatial axis,
// or one for all of them. Negative padding crops. Half types accumulate in float32.

#include <string_view>

#include "brazen/array.h"

namespace brazen {

/// The zeros to add at each end of the spatial axes.
struct ConvPadding {
  Shape before = {0};
  Shape after = before;
};

/// Slides the weight over one to three spatial axes. A dilation of d puts d - 1 zeros between
/// neighbours. Without `flip`, which reverses the weight's spatial axes, it is a correlation.
array conv_general(const array& input, const array& weight, const Shape& stride = {1},
                   const ConvPadding& padding = {}, const Shape& kernel_dilation = {1},
                   const Shape& input_dilation = {1}, int64_t groups = 1, bool flip = false);

array conv1d(const array& input, const array& weight, int64_t stride = 1, int64_t padding = 0,
             int64_t dilation = 1, int64_t groups = 1);
array conv2d(const array& input, const array& weight, const Shape& stride = {1},
             const Shape& padding = {0}, const Shape& dilation = {1}, int64_t groups = 1);
array conv3d(const array& input, const array& weight, const Shape& stride = {1},
             const Shape& padding = {0}, const Shape& dilation = {1}, int64_t groups = 1);

/// Each input position adds a copy of the weight to the output, `stride` apart. `padding` crops
/// both ends of the result, and `output_padding` lengthens its far end.
array conv_transpose1d(const array& input, const array& weight, int64_t stride = 1,
                       int64_t padding = 0, int64_t dilation = 1, int64_t output_padding = 0,
                       int64_t groups = 1);
array conv_transpose2d(const array& input, const array& weight, const Shape& stride = {1},
                       const Shape& padding = {0}, const Shape& dilation = {1},
                       const Shape& output_padding = {0}, int64_t groups = 1);
array conv_transpose3d(const array& input, const array& weight, const Shape& stride = {1},
                       const Shape& padding = {0}, const Shape& dilation = {1},
                       const Shape& output_padding = {0}, int64_t groups = 1);

/// The convolution of two vectors: at every overlap ("full"), at as many as the longer one has
/// elements ("same"), or where they overlap completely ("valid").
array convolve(const array& a, const array& v, std::string_view mode = "full");

}  // namespace brazen
