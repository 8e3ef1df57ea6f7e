#include "core/ops/conv.h"

#include "core/layout.h"

namespace brazen::op {
namespace {

constexpr size_t kAxisWords = sizeof(ConvAxis) / sizeof(int64_t);
// A few lengths below this can be added without overflow.
constexpr int64_t kLongest = int64_t{1} << 58;

void require_step(std::string_view op, std::string_view what, int64_t step, int64_t count) {
  if (step < 1) fail(op, "The ", what, " must be positive, but it is ", step, ".");
  if (step > kLongest / (count + 1)) fail(op, "A ", what, " of ", step, " is too large.");
}

}  // namespace

ConvGeometry ConvGeometry::of(const Params& params) {
  ConvGeometry geometry{params.as<int64_t>(), {}};
  for (size_t at = 1; at + kAxisWords <= params.words.size(); at += kAxisWords) {
    const int64_t* words = &params.words[at];
    geometry.axes.push_back({words[0], words[1], words[2], words[3], words[4]});
  }
  return geometry;
}

Params ConvGeometry::params() const {
  Params result = Params::of(groups);
  for (const ConvAxis& axis : axes) {
    const Params part = Params::of(axis);
    result.words.append(part.words.begin(), part.words.end());
  }
  return result;
}

Shape ConvGeometry::output_shape(std::string_view op, const Shape& x, const Shape& w) const {
  if (axes.empty() || x.size() != axes.size() + 2 || w.size() != x.size()) {
    fail(op, "The input and the weight must both have ", axes.size() + 2,
         " axes, but their shapes are ", x, " and ", w, ".");
  }
  if (groups < 1 || x.back() % groups != 0 || w[0] % groups != 0) {
    fail(op, "Cannot divide ", x.back(), " input channels and ", w[0], " output channels into ",
         groups, " groups.");
  }
  if (x.back() / groups != w.back()) {
    fail(op, "An input of shape ", x, " in ", groups, " group(s) needs a weight with ",
         x.back() / groups, " channels, but its shape is ", w, ".");
  }
  Shape shape = {x[0]};
  for (size_t i = 1; i <= axes.size(); ++i) {
    const ConvAxis& axis = axes[i - 1];
    require_step(op, "stride", axis.stride, 0);
    require_step(op, "kernel dilation", axis.kernel_dilation, w[i]);
    require_step(op, "input dilation", axis.input_dilation, x[i]);
    for (const int64_t padding : {axis.before, axis.after}) {
      if (padding < -kLongest || padding > kLongest) {
        fail(op, "A padding of ", padding, " is too large.");
      }
    }
    const int64_t padded = dilated_length(x[i], axis.input_dilation) + axis.before + axis.after;
    const int64_t window = dilated_length(w[i], axis.kernel_dilation);
    // Rounding toward zero, as MLX does, lets a single window overhang by less than a stride.
    shape.push_back((padded - window) / axis.stride + 1);
    if (shape.back() < 1) {
      fail(op, "On axis ", i, ", a weight of shape ", w, " spans ", window,
           " elements, but an input of shape ", x, " has only ", padded, " after padding.");
    }
  }
  shape.push_back(w[0]);
  checked_size(op, shape);
  return shape;
}

}  // namespace brazen::op
