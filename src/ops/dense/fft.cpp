#include "brazen/fft.h"

#include <cmath>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/fft.h"
#include "ops/rules.h"
#include "ops/shape/with_length.h"

namespace brazen::fft {
namespace {

using op::FftKind;
using op::FftParams;
using enum FftKind;

Specs fft_infer(const Inference& in) {
  const auto params = in.params.as<FftParams>();
  require_choice(in, "The kind of transform", params.kind, forward, real_inverse);
  require_dtype(in, 0, 1, params.input_dtype());
  Shape shape = in.shape(0);
  if (params.axis >= 0 || params.axis < -in.ndim(0) || params.n < 1 ||
      shape.end()[params.axis] != params.input_length()) {
    fail(in.name, "A transform of length ", params.n, " does not suit axis ", params.axis,
         " of shape ", shape, ".");
  }
  shape.end()[params.axis] = params.output_length();
  checked_size(in.name, shape);
  return {shape, params.output_dtype()};
}

array make_fft(const array& a, const FftParams& params) {
  const int axis = normalize_axis("fft", params.axis, a.ndim());
  const array input = with_length(astype(a, params.input_dtype()), axis, params.input_length());
  return apply_op("fft", op::kFft, {input}, Params::of(params));
}

/// How many terms of the whole spectrum each term of a half spectrum stands for.
array multiplicity(const FftParams& params) {
  const array term = arange(params.n / 2 + 1, int64);
  Shape shape(-params.axis, 1);
  shape[0] = term.size();
  return reshape(where(term == 0 || term * 2 == params.n, array(1.0), array(2.0)), shape);
}

Derivatives fft_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  auto params = call.params.as<FftParams>();
  const FftKind kind = params.kind;
  if (kind == real_forward) {
    params.kind = real_inverse;
    return {make_fft(cotangents[0] / multiplicity(params), params)};
  }
  if (kind == real_inverse) {
    params.kind = real_forward;
    return {make_fft(cotangents[0], params) * multiplicity(params)};
  }
  params.kind = kind == forward ? inverse : forward;
  return {make_fft(cotangents[0], params)};
}

const RegisterRules kFft(op::kFft, {.infer = fft_infer,
                                    .vjp = fft_vjp,
                                    .vmap = leading_axes_vmap,
                                    .linear_inputs = 1,
                                    .fixes_lengths = true});

/// The power of the length that multiplies a transform.
double norm_exponent(std::string_view op, std::string_view norm, bool is_inverse) {
  if (norm == "ortho") return -0.5;
  if (norm != "backward" && norm != "forward") {
    fail(op, "The norm must be 'backward', 'ortho' or 'forward', but it is '", norm, "'.");
  }
  return (norm == "backward") == is_inverse ? -1 : 0;
}

/// The axes in the order given, or else all of them.
Axes listed_axes(std::string_view op, const AxisSet& axes, int ndim) {
  return axes.listed ? *axes.listed : normalize_axes(op, axes, ndim);
}

/// `kind` applies to the last of the axes; the others are complex, in the same direction.
array transform(std::string_view op, FftKind kind, array a, const Lengths& lengths,
                const AxisSet& axis_set, std::string_view norm) {
  normalize_axes(op, axis_set, a.ndim());
  if (a.ndim() == 0) fail(op, "The input needs at least one axis.");
  if (lengths && !axis_set.listed) fail(op, "The lengths ", *lengths, " need their axes too.");
  const Axes axes = listed_axes(op, axis_set, a.ndim());
  if (lengths && lengths->size() != axes.size()) {
    fail(op, "The lengths ", *lengths, " do not pair with the axes ", axes, ".");
  }
  const bool is_inverse = kind == inverse || kind == real_inverse;
  const double exponent = norm_exponent(op, norm, is_inverse);
  for (size_t step = 0; step < axes.size(); ++step) {
    // The real axis comes first on the way to the spectrum, and last on the way back.
    const size_t i = is_inverse ? step : axes.size() - 1 - step;
    const FftKind own = i + 1 == axes.size() ? kind : is_inverse ? inverse : forward;
    const int axis = normalize_axis(op, axes[i], a.ndim()) - a.ndim();
    const int64_t natural = own == real_inverse ? 2 * (a.shape(axis) - 1) : a.shape(axis);
    const int64_t n = lengths ? (*lengths)[i] : natural;
    if (n < 1)
      fail(op, "A transform needs a positive length, but axis ", axes[i], " gets ", n, ".");
    a = make_fft(a, {own, axis, n, std::pow(static_cast<double>(n), exponent)});
  }
  return a;
}

Lengths listed(Length n) { return n ? Lengths(Shape{*n}) : std::nullopt; }

array shift(std::string_view op, array a, const AxisSet& axes, int direction) {
  for (const int given : listed_axes(op, axes, a.ndim())) {
    const int axis = normalize_axis(op, given, a.ndim());
    if (a.shape(axis) > 1) a = roll(a, {direction * (a.shape(axis) / 2)}, axis);
  }
  return a;
}

/// The time that n samples cover.
double duration(std::string_view op, int64_t n, double d) {
  if (n < 1) fail(op, "The length must be positive, but it is ", n, ".");
  if (d == 0) fail(op, "The spacing must not be zero.");
  return static_cast<double>(n) * d;
}

}  // namespace

array fft(const array& a, Length n, int axis, std::string_view norm) {
  return transform("fft", forward, a, listed(n), axis, norm);
}
array ifft(const array& a, Length n, int axis, std::string_view norm) {
  return transform("ifft", inverse, a, listed(n), axis, norm);
}
array rfft(const array& a, Length n, int axis, std::string_view norm) {
  return transform("rfft", real_forward, a, listed(n), axis, norm);
}
array irfft(const array& a, Length n, int axis, std::string_view norm) {
  return transform("irfft", real_inverse, a, listed(n), axis, norm);
}

array fftn(const array& a, const Lengths& s, const AxisSet& axes, std::string_view norm) {
  return transform("fftn", forward, a, s, axes, norm);
}
array ifftn(const array& a, const Lengths& s, const AxisSet& axes, std::string_view norm) {
  return transform("ifftn", inverse, a, s, axes, norm);
}
array rfftn(const array& a, const Lengths& s, const AxisSet& axes, std::string_view norm) {
  return transform("rfftn", real_forward, a, s, axes, norm);
}
array irfftn(const array& a, const Lengths& s, const AxisSet& axes, std::string_view norm) {
  return transform("irfftn", real_inverse, a, s, axes, norm);
}

array fftshift(const array& a, const AxisSet& axes) { return shift("fftshift", a, axes, 1); }
array ifftshift(const array& a, const AxisSet& axes) { return shift("ifftshift", a, axes, -1); }

array fftfreq(int64_t n, double d) {
  const double time = duration("fftfreq", n, d);
  return ifftshift(arange_int(-(n / 2), n - n / 2, 1, float32)) / time;
}

array rfftfreq(int64_t n, double d) {
  const double time = duration("rfftfreq", n, d);
  return arange(n / 2 + 1, float32) / time;
}

}  // namespace brazen::fft
