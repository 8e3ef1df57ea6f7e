#pragma once

// Stands in for the compiler's header, so that the AVX-512 and AVX-VNNI levels need only AVX2.

#include_next <immintrin.h>

#include <cmath>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE  // The kernels unroll hundreds of calls.
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/shuffle.h>

// What SIMDe 0.7.4 lacks, and its scalef, which is wrong at both ends of the exponents.
namespace brazen::emulated {

template <class T, int N = 16>
struct Lanes {
  T at[N];
};

/// Applies `convert` to each lane.
template <class Result, class From, int N = 16, class Vector, class Convert>
[[gnu::noinline]] Result each(Vector vector, Convert convert) {
  const auto from = __builtin_bit_cast(Lanes<From, N>, vector);
  Lanes<decltype(convert(From{})), N> to;
  for (int i = 0; i < N; ++i) to.at[i] = convert(from.at[i]);
  return __builtin_bit_cast(Result, to);
}
template <class Result, class To, class From, int N = 16, class Vector>
Result cast(Vector vector) {
  return each<Result, From, N>(vector, [](From lane) { return static_cast<To>(lane); });
}

/// Copies the lanes that `mask` has, and touches no others.
inline void copy_masked(void* to, const void* from, size_t size, unsigned mask) {
  for (size_t at = 0; mask != 0; mask >>= 1, at += size) {
    if ((mask & 1) != 0)
      std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, size);
  }
}
template <class Vector>
Vector load_masked(unsigned mask, const void* source) {
  Vector vector{};
  copy_masked(&vector, source, sizeof(Vector) / 16, mask);
  return vector;
}
template <class Vector>
void store_masked(void* destination, unsigned mask, Vector vector) {
  copy_masked(destination, &vector, sizeof(Vector) / 16, mask);
}

inline __m512 scale_masked(unsigned mask, __m512 values, __m512 powers) {
  for (int i = 0; i < 16; ++i) {
    const float power = std::floor(powers[i]);
    values[i] =
        (mask >> i & 1) == 0 ? 0
        : std::isnan(power)
            ? power
            : std::ldexp(values[i], static_cast<int>(std::fmax(std::fmin(power, 999), -999)));
  }
  return values;
}

template <int kRounding>
__m512 fractions(__m512 values) {
  static_assert(kRounding == (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC));
  return each<__m512, float>(values, [](float x) { return std::isinf(x) ? 0 : x - std::floor(x); });
}

template <int kRounding>
__m256i to_halves(__m512 values) {
  return each<__m256i, float>(values, [](float x) { return _cvtss_sh(x, kRounding); });
}
inline __m512 from_halves(__m256i halves) {
  return each<__m512, uint16_t>(halves, [](uint16_t bits) { return _cvtsh_ss(bits); });
}

}  // namespace brazen::emulated

#undef _mm256_mask_storeu_epi16
#undef _mm256_maskz_loadu_epi16
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtpd_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_pd
#undef _mm512_cvtps_ph
#undef _mm512_extractf32x8_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_maskz_scalef_ps
#undef _mm512_reduce_ps

#define _mm256_mask_storeu_epi16 emulated::store_masked
#define _mm256_maskz_loadu_epi16 emulated::load_masked<__m256i>
#define _mm512_cvtepi32_epi16 emulated::cast<__m256i, uint16_t, uint32_t>
#define _mm512_cvtepi32_epi8 emulated::cast<__m128i, uint8_t, uint32_t>
#define _mm512_cvtepu16_epi32 emulated::cast<__m512i, uint32_t, uint16_t>
#define _mm512_cvtepu8_epi32 emulated::cast<__m512i, uint32_t, uint8_t>
#define _mm512_cvtpd_ps emulated::cast<__m256, float, double, 8>
#define _mm512_cvtph_ps emulated::from_halves
#define _mm512_cvtps_pd emulated::cast<__m512d, double, float, 8>
#define _mm512_cvtps_ph(values, rounding) emulated::to_halves<rounding>(values)
#define _mm512_extractf32x8_ps(values, half) \
  __builtin_bit_cast(emulated::Lanes<__m256, 2>, values).at[half]
#define _mm512_mask_storeu_ps emulated::store_masked
#define _mm512_maskz_loadu_ps emulated::load_masked<__m512>
#define _mm512_maskz_scalef_ps emulated::scale_masked
#define _mm512_reduce_ps(values, rounding) emulated::fractions<rounding>(values)

// SIMDe 0.7.4 gives this name the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
