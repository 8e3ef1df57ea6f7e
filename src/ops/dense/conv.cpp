#include "brazen/conv.h"

#include <numeric>

#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/conv.h"
#include "ops/dense/matmul.h"

namespace brazen {
namespace {

using op::ConvAxis;
using op::ConvGeometry;

array make_conv(std::string_view op, const array& x, const array& w, const ConvGeometry& geometry) {
  return apply_op(op, op::kConv, {x, w}, geometry.params());
}

/// A convolution whose far padding is whatever gives it these spatial lengths.
array conv_to_lengths(const array& x, const array& w, ConvGeometry geometry, const Shape& lengths) {
  for (int i = 0; i < std::ssize(lengths); ++i) {
    ConvAxis& axis = geometry.axes[i];
    axis.after = (lengths[i] - 1) * axis.stride +
                 op::dilated_length(w.shape(i + 1), axis.kernel_dilation) -
                 op::dilated_length(x.shape(i + 1), axis.input_dilation) - axis.before;
  }
  return make_conv("conv", x, w, geometry);
}

array flip_taps(const array& w) {
  Axes spatial(w.ndim() - 2);
  std::iota(spatial.begin(), spatial.end(), 1);
  return flip(w, spatial);
}

/// Splits an axis into `parts` and the rest.
array split_off(const array& a, int axis, int64_t parts) {
  return unflatten(a, axis, {parts, a.shape(axis) / parts});
}

array input_cotangent(const array& x, const array& w, const array& cotangent,
                      ConvGeometry geometry) {
  for (int i = 0; i < std::ssize(geometry.axes); ++i) {
    ConvAxis& axis = geometry.axes[i];
    std::swap(axis.stride, axis.input_dilation);
    axis.before = (w.shape(i + 1) - 1) * axis.kernel_dilation - axis.before;
  }
  // Within each group, input and output channels change places.
  const array swapped = flatten(swapaxes(split_off(flip_taps(w), 0, geometry.groups), 1, -1), 0, 1);
  return conv_to_lengths(cotangent, swapped, geometry, dims(x.shape(), 1, -1));
}

/// The cotangent slides over the input as a weight, and the batch takes the channels' place.
array weight_cotangent(const array& x, const array& w, const array& cotangent,
                       ConvGeometry geometry) {
  for (ConvAxis& axis : geometry.axes) std::swap(axis.stride, axis.kernel_dilation);
  const Shape taps = dims(w.shape(), 1, -1);
  if (w.shape(-1) == 1 && w.shape(0) == geometry.groups) {
    // With the batch as one more spatial axis, this too is depthwise, and nothing is transposed.
    geometry.axes.insert(geometry.axes.begin(), {1, 0, 0, 1, 1});
    const array sums = conv_to_lengths(
        expand_dims(x, 0), expand_dims(moveaxis(cotangent, -1, 0), -1), geometry, join({1}, taps));
    return swapaxes(squeeze(sums, 0), 0, -1);
  }
  const array by_channel = flatten(swapaxes(split_off(x, -1, geometry.groups), 0, -1), -2, -1);
  return swapaxes(conv_to_lengths(by_channel, swapaxes(cotangent, 0, -1), geometry, taps), 0, -1);
}

Derivatives conv_vjp(const Call& call, std::span<const array> cotangents, const InputMask& wanted) {
  const array& x = call.inputs[0];
  const array& w = call.inputs[1];
  Derivatives result(2);
  if (x.size() == 0 || w.size() == 0) return result;
  const ConvGeometry geometry = ConvGeometry::of(call.params);
  if (wanted[0]) result[0] = input_cotangent(x, conjugate(w), cotangents[0], geometry);
  if (wanted[1]) result[1] = weight_cotangent(conjugate(x), w, cotangents[0], geometry);
  return result;
}

Arrays conv_vmap(const Call& call, const Batch& batch) {
  ConvGeometry geometry = ConvGeometry::of(call.params);
  const array& x = batch.inputs[0];
  const array& w = batch.inputs[1];
  const Shape shape = join({batch.size}, call.output().shape());
  if (batch.size == 0) return {broadcast_to(array(0, x.dtype()), shape)};
  if (batch.only(0)) return {reshape(make_conv("conv", flatten(x, 0, 1), w, geometry), shape)};
  if (batch.only(1)) {
    // Each group gains the output channels of every entry.
    const int64_t groups = geometry.groups;
    const array merged = flatten(swapaxes(split_off(w, 1, groups), 0, 1), 0, 2);
    const array out = unflatten(make_conv("conv", x, merged, geometry), -1,
                                {groups, batch.size, shape.back() / groups});
    return {flatten(moveaxis(out, -2, 0), -2, -1)};
  }
  geometry.groups *= batch.size;
  const array out =
      make_conv("conv", flatten(moveaxis(x, 0, -2), -2, -1), flatten(w, 0, 1), geometry);
  return {moveaxis(split_off(out, -1, batch.size), -2, 0)};
}

Specs conv_infer(const Inference& in) {
  require_factors(in, 2, in.dtype(0), DtypeCategory::inexact);
  return {ConvGeometry::of(in.params).output_shape(in.name, in.shape(0), in.shape(1)), in.dtype(0)};
}

const RegisterRules kConv(op::kConv, {.infer = conv_infer,
                                      .arity = {2},
                                      .vjp = conv_vjp,
                                      .jvp = multilinear_jvp,
                                      .vmap = conv_vmap});

/// One call of a public function: its checked operands, and its settings for each axis.
class Convolution {
 public:
  Convolution(std::string_view op, int spatial, const array& input, const array& weight)
      : op_(op), spatial_(spatial), input_(input), weight_(weight) {
    if (input.ndim() != spatial + 2 || weight.ndim() != spatial + 2) {
      fail(op, "The input and the weight must both have ", spatial + 2,
           " axes, but their shapes are ", input.shape(), " and ", weight.shape(), ".");
    }
    if (!is_floating(input.dtype())) {
      fail(op, "The input must have a floating dtype, but it is ", input.dtype(), ".");
    }
  }

  array apply(const Shape& stride, const ConvPadding& padding, const Shape& kernel_dilation,
              const Shape& input_dilation, int64_t groups, bool flip) const {
    ConvGeometry geometry{groups, {}};
    for (int i = 0; i < spatial_; ++i) {
      geometry.axes.push_back({setting("stride", stride, i, 1),
                               setting("padding", padding.before, i, 0),
                               setting("padding", padding.after, i, 0),
                               setting("kernel dilation", kernel_dilation, i, 1),
                               setting("input dilation", input_dilation, i, 1)});
    }
    const Dtype dtype = promote_types(input_.dtype(), weight_.dtype());
    const array weight = astype(weight_, dtype);
    return make_conv(op_, astype(input_, dtype), flip ? flip_taps(weight) : weight, geometry);
  }

  array forward(const Shape& stride, const Shape& padding, const Shape& dilation,
                int64_t groups) const {
    return apply(stride, {padding}, dilation, {1}, groups, false);
  }

  array transposed(const Shape& stride, const Shape& padding, const Shape& dilation,
                   const Shape& output_padding, int64_t groups) const {
    ConvPadding ends{{}, {}};
    for (int i = 0; i < spatial_; ++i) {
      if (setting("stride", stride, i, 1) < 1)
        fail(op_, "The stride ", stride, " is not positive.");
      int64_t before = 0;
      int64_t after = 0;
      if (__builtin_mul_overflow(weight_.shape(i + 1) - 1, setting("dilation", dilation, i, 1),
                                 &before) ||
          __builtin_sub_overflow(before, setting("padding", padding, i, 0), &before) ||
          __builtin_add_overflow(before, setting("output padding", output_padding, i, 0), &after)) {
        fail(op_, "The dilation ", dilation, " or the padding is too large.");
      }
      ends.before.push_back(before);
      ends.after.push_back(after);
    }
    return apply({1}, ends, dilation, stride, groups, true);
  }

 private:
  int64_t setting(std::string_view what, const Shape& values, int axis, int64_t absent) const {
    if (values.size() <= 1) return values.empty() ? absent : values[0];
    if (std::ssize(values) != spatial_) {
      fail(op_, "The ", what, " ", values, " does not suit ", spatial_, " spatial axes.");
    }
    return values[axis];
  }

  std::string_view op_;
  int spatial_;
  array input_, weight_;
};

}  // namespace

array conv_general(const array& input, const array& weight, const Shape& stride,
                   const ConvPadding& padding, const Shape& kernel_dilation,
                   const Shape& input_dilation, int64_t groups, bool flip) {
  const int spatial = input.ndim() - 2;
  if (spatial < 1 || spatial > 3) {
    fail("conv_general", "The input needs a batch axis, one to three spatial axes and channels, ",
         "but its shape is ", input.shape(), ".");
  }
  return Convolution("conv_general", spatial, input, weight)
      .apply(stride, padding, kernel_dilation, input_dilation, groups, flip);
}

array conv1d(const array& input, const array& weight, int64_t stride, int64_t padding,
             int64_t dilation, int64_t groups) {
  return Convolution("conv1d", 1, input, weight).forward({stride}, {padding}, {dilation}, groups);
}

array conv2d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
             const Shape& dilation, int64_t groups) {
  return Convolution("conv2d", 2, input, weight).forward(stride, padding, dilation, groups);
}

array conv3d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
             const Shape& dilation, int64_t groups) {
  return Convolution("conv3d", 3, input, weight).forward(stride, padding, dilation, groups);
}

array conv_transpose1d(const array& input, const array& weight, int64_t stride, int64_t padding,
                       int64_t dilation, int64_t output_padding, int64_t groups) {
  return Convolution("conv_transpose1d", 1, input, weight)
      .transposed({stride}, {padding}, {dilation}, {output_padding}, groups);
}

array conv_transpose2d(const array& input, const array& weight, const Shape& stride,
                       const Shape& padding, const Shape& dilation, const Shape& output_padding,
                       int64_t groups) {
  return Convolution("conv_transpose2d", 2, input, weight)
      .transposed(stride, padding, dilation, output_padding, groups);
}

array conv_transpose3d(const array& input, const array& weight, const Shape& stride,
                       const Shape& padding, const Shape& dilation, const Shape& output_padding,
                       int64_t groups) {
  return Convolution("conv_transpose3d", 3, input, weight)
      .transposed(stride, padding, dilation, output_padding, groups);
}

array convolve(const array& a, const array& v, std::string_view mode) {
  if (a.ndim() != 1 || v.ndim() != 1 || a.size() == 0 || v.size() == 0) {
    fail("convolve", "Both inputs must be vectors that are not empty, but their shapes are ",
         a.shape(), " and ", v.shape(), ".");
  }
  const array& signal = a.size() < v.size() ? v : a;
  const array& window = a.size() < v.size() ? a : v;
  const int64_t taps = window.size();
  ConvPadding padding;
  if (mode == "full") {
    padding = {{taps - 1}};
  } else if (mode == "same") {
    padding = {{taps / 2}, {(taps - 1) / 2}};
  } else if (mode != "valid") {
    fail("convolve", "The mode must be 'full', 'same' or 'valid', but it is '", mode, "'.");
  }
  return flatten(
      Convolution("convolve", 1, expand_dims(signal, {0, 2}), expand_dims(window, {0, 2}))
          .apply({1}, padding, {1}, {1}, 1, true));
}

}  // namespace brazen
