#pragma once

// core/scalar/math.h on the device: `row::add::value(a, b, c)`, `scalar::larger(a, b)`. For the
// transcendental functions of complex numbers, include complex_math.cuh first.

#include "cuda/kernels/types.cuh"

#define BRAZEN_SCALAR_INLINE __forceinline__

namespace brazen::scalar {

using Complex = cuda::Complex;

namespace math {

using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::ceil, ::copysign, ::cos,
    ::cosh, ::erf, ::erfc, ::exp, ::expm1, ::floor, ::fmod, ::isinf, ::log, ::log1p, ::log2, ::pow,
    ::rint, ::sin, ::sinh, ::sqrt, ::tan, ::tanh, ::trunc;

/// CUDA's own is not exact for powers of ten.
inline float log10(float a) { return ::log10(static_cast<double>(a)); }
inline double log10(double a) { return ::log10(a); }

inline float abs(Complex a) { return hypotf(a.re, a.im); }
inline Complex conj(Complex a) { return {a.re, -a.im}; }
inline float real(Complex a) { return a.re; }
inline float real(float a) { return a; }
inline double real(double a) { return a; }

}  // namespace math

/// Most GPUs would be slow at the general one, which works in double precision.
__forceinline__ float inverse_erf(float a) { return erfinvf(a); }

}  // namespace brazen::scalar

#include "core/scalar/math.h"

namespace brazen::cuda {
namespace row = scalar::row;
}
