#pragma once

#include "core/graph/op.h"

namespace brazen::op {

enum class FftKind : int64_t {
  forward,       ///< complex64 to complex64, with the exponent -2 pi i j k / n.
  inverse,       ///< complex64 to complex64, with the opposite exponent.
  real_forward,  ///< n float32 values to the first n / 2 + 1 terms.
  real_inverse,  ///< Those terms, continued by their conjugates, to the real part of the inverse.
};

/// The Fourier transform of one axis, times `scale`.
inline constinit Op kFft{"Fft"};
struct FftParams {
  FftKind kind;
  int64_t axis;  ///< Counted from the end, so it is negative.
  int64_t n;
  double scale;

  bool is_inverse() const { return kind == FftKind::inverse || kind == FftKind::real_inverse; }
  int64_t input_length() const { return kind == FftKind::real_inverse ? n / 2 + 1 : n; }
  int64_t output_length() const { return kind == FftKind::real_forward ? n / 2 + 1 : n; }
  Dtype input_dtype() const { return kind == FftKind::real_forward ? float32 : complex64; }
  Dtype output_dtype() const { return kind == FftKind::real_inverse ? float32 : complex64; }
};

}  // namespace brazen::op
