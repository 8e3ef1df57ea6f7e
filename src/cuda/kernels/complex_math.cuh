#pragma once

// Transcendental functions of complex numbers, from libcu++, which has C's rules for infinities and
// branch cuts. It takes seconds to compile, so only the kernels that need it include it. They work
// in double precision, since its formulas cancel near zero.

#include <cuda/std/complex>

#include "cuda/kernels/types.cuh"

namespace brazen::scalar::math {

inline ::cuda::std::complex<double> in_double(cuda::Complex a) { return {a.re, a.im}; }
inline cuda::Complex rounded(::cuda::std::complex<double> a) {
  return cuda::Complex(a.real(), a.imag());
}

#define BRAZEN_COMPLEX(name)                                \
  __noinline__ inline cuda::Complex name(cuda::Complex a) { \
    return rounded(::cuda::std::name(in_double(a)));        \
  }
BRAZEN_COMPLEX(acos)
BRAZEN_COMPLEX(acosh)
BRAZEN_COMPLEX(asin)
BRAZEN_COMPLEX(asinh)
BRAZEN_COMPLEX(atan)
BRAZEN_COMPLEX(atanh)
BRAZEN_COMPLEX(cos)
BRAZEN_COMPLEX(cosh)
BRAZEN_COMPLEX(exp)
BRAZEN_COMPLEX(log)
BRAZEN_COMPLEX(log10)
BRAZEN_COMPLEX(sin)
BRAZEN_COMPLEX(sinh)
BRAZEN_COMPLEX(sqrt)
BRAZEN_COMPLEX(tan)
BRAZEN_COMPLEX(tanh)
#undef BRAZEN_COMPLEX

__noinline__ inline cuda::Complex pow(cuda::Complex a, cuda::Complex b) {
  return rounded(::cuda::std::pow(in_double(a), in_double(b)));
}

}  // namespace brazen::scalar::math
