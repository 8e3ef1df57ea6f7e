// The part of cuFFT that the back end calls: dense rows, transformed in double precision.

#include <algorithm>
#include <complex>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "cuda/api/cufft.h"
#include "host_pointer.h"

namespace {

using Terms = std::vector<std::complex<double>>;

struct Plan {
  int64_t n = 0, rows = 0;
  cufftType type = CUFFT_C2C;
};

std::map<cufftHandle, Plan>& plans() {
  static auto& all = *new std::map<cufftHandle, Plan>;
  return all;
}

/// Splits by the least prime factor. `roots` has the powers of the whole row's root of unity.
Terms transform(const Terms& terms, const Terms& roots) {
  const size_t n = terms.size();
  if (n == 1) return terms;
  size_t factor = 2;
  while (n % factor != 0) ++factor;
  Terms sums(n), part(n / factor);
  for (size_t first = 0; first < factor; ++first) {
    for (size_t i = 0; i < part.size(); ++i) part[i] = terms[first + i * factor];
    const Terms inner = transform(part, roots);
    for (size_t k = 0; k < n; ++k) {
      sums[k] += inner[k % inner.size()] * roots[first * k % n * (roots.size() / n)];
    }
  }
  return sums;
}

cufftResult run(cufftHandle handle, cufftType type, void* from, void* to, int direction) {
  const auto [n, rows, planned] = plans().at(handle);
  const int64_t half = n / 2 + 1;
  // In floats.
  const int64_t in_length = type == CUFFT_R2C ? n : 2 * (type == CUFFT_C2R ? half : n);
  const int64_t out_length = type == CUFFT_C2R ? n : 2 * (type == CUFFT_R2C ? half : n);
  const auto reach = [&](void* data, int64_t floats) {
    const auto address = reinterpret_cast<uint64_t>(data);
    return static_cast<float*>(
        address % 8 != 0 ? nullptr : brazen_simulator_host_pointer(address, 4 * floats));
  };
  float* in = reach(from, rows * in_length);
  float* out = reach(to, rows * out_length);
  if (type != planned || in == nullptr || out == nullptr) return CUFFT_INVALID_VALUE;
  Terms roots(n), terms(n);
  for (int64_t k = 0; k < n; ++k)
    roots[k] = std::polar(1.0, direction * 2 * std::numbers::pi * k / n);
  for (int64_t row = 0; row < rows; ++row, in += in_length, out += out_length) {
    for (int64_t k = 0; k < n; ++k) {
      if (type == CUFFT_R2C) {
        terms[k] = in[k];
      } else {
        terms[k] = 2 * k < in_length ? std::complex<double>(in[2 * k], in[2 * k + 1])
                                     : std::conj(terms[n - k]);
      }
    }
    if (type == CUFFT_C2R) {
      // The library gives no meaning to a spectrum that is not Hermitian, and may overwrite it.
      if (in[1] != 0 || (n % 2 == 0 && in[n + 1] != 0)) return CUFFT_INVALID_VALUE;
      std::memset(in, 0xFF, 4 * in_length);
    }
    const Terms sums = transform(terms, roots);
    for (int64_t i = 0; i < out_length; ++i) {
      const std::complex<double> sum = sums[type == CUFFT_C2R ? i : i / 2];
      out[i] = static_cast<float>(type != CUFFT_C2R && i % 2 == 1 ? sum.imag() : sum.real());
    }
  }
  return CUFFT_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cufftResult cufftCreate(cufftHandle* handle) {
  static cufftHandle last = 0;
  plans()[*handle = ++last] = {};
  return CUFFT_SUCCESS;
}
cufftResult cufftDestroy(cufftHandle handle) {
  return plans().erase(handle) == 1 ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}
cufftResult cufftSetAutoAllocation(cufftHandle, int) { return CUFFT_SUCCESS; }
cufftResult cufftSetStream(cufftHandle, cudaStream_t) { return CUFFT_SUCCESS; }
cufftResult cufftSetWorkArea(cufftHandle, void*) { return CUFFT_SUCCESS; }

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* n, long long* in_shape,
                                long long, long long, long long* out_shape, long long, long long,
                                cufftType type, long long rows, size_t* work_bytes) {
  if (rank != 1 || in_shape != nullptr || out_shape != nullptr) return CUFFT_NOT_SUPPORTED;
  plans().at(handle) = {*n, rows, type};
  *work_bytes = 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle handle, cufftComplex* from, cufftComplex* to, int direction) {
  return run(handle, CUFFT_C2C, from, to, direction);
}
cufftResult cufftExecR2C(cufftHandle handle, cufftReal* from, cufftComplex* to) {
  return run(handle, CUFFT_R2C, from, to, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle handle, cufftComplex* from, cufftReal* to) {
  return run(handle, CUFFT_C2R, from, to, CUFFT_INVERSE);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
