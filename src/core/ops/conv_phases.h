#pragma once

// Splits a convolution with input dilation into ones that have none, for any back end.

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/ops/conv.h"
#include "core/tensor.h"

namespace brazen::op {

/// One spatial axis with no input dilation: output p and tap t meet origin + p * step + t * gap.
struct Slide {
  int64_t length, input_stride, outputs, taps, origin, step, gap;

  /// The taps [first, last) that land inside the input, if tap 0 lands at `start`.
  std::pair<int64_t, int64_t> taps_inside(int64_t start) const {
    const int64_t first = start >= 0 ? 0 : std::min(taps, ceil_div(-start, gap));
    if (start + (taps - 1) * gap < length) return {first, taps};
    return {first, std::max(first, start >= length ? 0 : ceil_div(length - start, gap))};
  }
};

/// A convolution with no input dilation. The input and the output are row-major.
struct ConvProblem {
  Tensor x, w, out;
  int64_t groups;
  SmallVector<Slide, 4> slides;

  int64_t positions() const { return out.size() / out.dim(-1); }
  /// Whether each patch is one input position, so that the input is their matrix already.
  bool is_pointwise() const {
    return std::ranges::all_of(slides, [](const Slide& slide) {
      return slide.taps == 1 && slide.origin == 0 && slide.step == 1 &&
             slide.outputs == slide.length;
    });
  }

  /// Sets where tap 0 lands on each axis for an output position, and gives its image's offset.
  int64_t locate(int64_t position, Shape& starts) const {
    for (size_t axis = slides.size(); axis-- > 0;) {
      const Slide& slide = slides[axis];
      starts[axis] = slide.origin + position % slide.outputs * slide.step;
      position /= slide.outputs;
    }
    return position * x.strides[0];
  }
};

/// With input dilation, outputs a period apart meet real inputs at the same taps. Narrows a slide,
/// and the weights' axis `index`, to the outputs of one such phase, so that no zero is multiplied.
inline void select_phase(const ConvAxis& axis, int64_t phase, int64_t period, int index,
                         Slide& slide, Tensor& w) {
  const int64_t dilation = axis.input_dilation;
  const int64_t tap_period = dilation / std::gcd(dilation, axis.kernel_dilation);
  const int64_t start = phase * axis.stride - axis.before;
  int64_t tap = 0;
  while (tap < slide.taps && (start + tap * axis.kernel_dilation) % dilation != 0) ++tap;
  slide.outputs = ceil_div(slide.outputs - phase, period);
  slide.taps = ceil_div(slide.taps - tap, tap_period);
  slide.origin = (start + tap * axis.kernel_dilation) / dilation;
  slide.step = axis.stride / (dilation / period);
  slide.gap = axis.kernel_dilation / (dilation / tap_period);
  if (slide.taps > 0) w.data += tap * w.strides[index] * w.itemsize();
  if (slide.taps > 1) w.strides[index] *= tap_period;
  w.shape[index] = slide.taps;
}

class ConvPhases {
 public:
  /// Fails unless the shapes suit the op's parameters.
  ConvPhases(const Params& params, const Shape& x, const Tensor& w, const Tensor& out)
      : geometry_(ConvGeometry::of(params)), w_(w), out_(out) {
    if (!(geometry_.output_shape("conv", x, w.shape) == out.shape)) {
      fail("conv", "The output cannot have shape ", out.shape, ".");
    }
    for (int i = 1; const ConvAxis& axis : geometry_.axes) {
      periods_.push_back(axis.input_dilation / std::gcd(axis.input_dilation, axis.stride));
      phases_.push_back(std::min(periods_.back(), out.shape[i++]));
    }
  }

  int64_t count() const { return product(phases_); }
  int64_t groups() const { return geometry_.groups; }

  /// `x` is row-major. If there are several phases, the part's output is a strided view, for which
  /// the caller stands in a row-major one. Its weights may be empty.
  ConvProblem part(int64_t number, const Tensor& x) const {
    ConvProblem part{x.view(x.shape, row_major_strides(x.shape)), w_, out_, groups(), {}};
    for (int i = 0; i < std::ssize(phases_); number /= phases_[i++]) {
      const int64_t phase = number % phases_[i];
      const int axis = i + 1;
      Slide slide{x.shape[axis], part.x.strides[axis], out_.shape[axis], w_.shape[axis]};
      select_phase(geometry_.axes[i], phase, periods_[i], axis, slide, part.w);
      part.slides.push_back(slide);
      part.out.data += phase * out_.strides[axis] * out_.itemsize();
      part.out.shape[axis] = slide.outputs;
      part.out.strides[axis] *= phases_[i];
    }
    return part;
  }

 private:
  ConvGeometry geometry_;
  const Tensor& w_;
  const Tensor& out_;
  Shape periods_, phases_;
};

}  // namespace brazen::op
