#pragma once

// Elements as they are stored, and their conversions.

#include "cuda/kernels/ptx/arithmetic.cuh"
#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// `view` can put any byte in a boolean array.
struct Bool {
  uint8_t byte;
};

struct alignas(8) Complex {
  Complex() = default;
  constexpr Complex(float real, float imaginary = 0) : re(real), im(imaginary) {}
  float real() const { return re; }
  float imag() const { return im; }

  friend bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
  friend Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend Complex operator/(Complex a, float b) { return {a.re / b, a.im / b}; }
  /// In double precision, where the squares can neither overflow nor vanish.
  friend Complex operator/(Complex a, Complex b) {
    const double c = b.re, d = b.im, norm = c * c + d * d;
    if (norm == 0) return a / b.re;
    if (isinf(norm) && isfinite(a.re) && isfinite(a.im)) return 0;
    return Complex((a.re * c + a.im * d) / norm, (a.im * c - a.re * d) / norm);
  }

  float re, im;
};

template <class T>
inline constexpr bool kIsHalf = kIs<T, Half> || kIs<T, BFloat>;
template <class T>
inline constexpr bool kIsReal = kIs<T, float> || kIs<T, double>;

template <class To, class From>
__forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline constexpr float kInfinity = __builtin_bit_cast(float, 0x7f800000U);

/// An element as the type that it is computed in: float for the half types, int for booleans and
/// narrow integers, and otherwise its own.
template <class T>
__forceinline__ auto widen(T value) {
  if constexpr (kIs<T, Bool>) {
    return static_cast<int>(value.byte != 0);
  } else if constexpr (kIs<T, Half>) {
    return half_to_float(value);
  } else if constexpr (kIs<T, BFloat>) {
    return __uint_as_float(static_cast<uint32_t>(value.bits) << 16);
  } else if constexpr (sizeof(T) < 4) {
    return static_cast<int>(value);
  } else {
    return value;
  }
}

template <class T>
using Wide = decltype(widen(T{}));

/// The low and the high half of a word as floats.
template <class T>
__forceinline__ float2 widen_pair(uint32_t pair) {
  if constexpr (kIs<T, BFloat>)
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  return {widen(T{static_cast<uint16_t>(pair)}), widen(T{static_cast<uint16_t>(pair >> 16)})};
}

/// Converts any element, stored or widened, as `astype` does (see `convert` in brazen/dtype.h).
template <class To, class From>
__forceinline__ To narrow(From value) {
  if constexpr (kIs<To, From>) {
    return value;
  } else if constexpr (!kIs<From, Wide<From>>) {
    return narrow<To>(widen(value));
  } else if constexpr (kIs<To, Bool>) {
    return {value != From(0)};
  } else if constexpr (kIs<From, Complex>) {
    return narrow<To>(value.re);
  } else if constexpr (kIsHalf<To>) {
    return {static_cast<uint16_t>(narrow_pair<To>(static_cast<float>(value), 0))};
  } else if constexpr (kIs<To, Complex>) {
    return static_cast<float>(value);
  } else if constexpr (kIsReal<To> || !kIsReal<From>) {
    return static_cast<To>(value);
  } else {
    // The hardware's conversions saturate.
    if (value != value) return 0;
    if (kIs<To, int32_t> || (kIs<To, uint64_t> && value > 0)) return static_cast<To>(value);
    return static_cast<To>(static_cast<int64_t>(value));
  }
}

/// The largest power of two, up to 16, that divides `bytes`. So a pack is never padded.
constexpr int pack_alignment(int bytes) { return bytes % 16 == 0 ? 16 : bytes & -bytes; }

/// Elements that move as one access, of up to 16 bytes.
template <class T, int kCount>
struct alignas(pack_alignment(sizeof(T) * kCount)) Pack {
  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }

  T items[kCount];
};

template <class To = float, class T, int kCount>
__forceinline__ Pack<To, kCount> widen_pack(const Pack<T, kCount>& pack) {
  Pack<To, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) wide[i] = widen(pack[i]);
  return wide;
}

template <class T, class From, int kCount>
__forceinline__ Pack<T, kCount> narrow_pack(const Pack<From, kCount>& wide) {
  if constexpr (kIsHalf<T> && kIs<From, float> && kCount % 2 == 0) {
    Pack<uint32_t, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = narrow_pair<T>(wide[2 * i], wide[2 * i + 1]);
    return bit_cast<Pack<T, kCount>>(pairs);
  } else {
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack[i] = narrow<T>(wide[i]);
    return pack;
  }
}

template <int kBytes>
__forceinline__ bool is_aligned(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer) % kBytes == 0;
}

template <int kBytes>
auto word_of_size() {
  // clang-format off
  if constexpr (kBytes == 1) return uint8_t{};
  else if constexpr (kBytes == 2) return uint16_t{};
  else if constexpr (kBytes == 4) return uint32_t{};
  else if constexpr (kBytes == 8) return uint2{};
  else return Pack<uint4, kBytes / 16>{};
  // clang-format on
}

/// The address must be aligned as the pack is.
template <int kCount, class T>
__forceinline__ Pack<T, kCount> load_pack(const T* source) {
  using Word = decltype(word_of_size<sizeof(T) * kCount>());
  const Word word = *reinterpret_cast<const Word*>(source);
  return bit_cast<Pack<T, kCount>>(word);
}

template <int kCount, class T>
__forceinline__ void store_pack(T* destination, const Pack<T, kCount>& pack) {
  using Word = decltype(word_of_size<sizeof(T) * kCount>());
  *reinterpret_cast<Word*>(destination) = bit_cast<Word>(pack);
}

}  // namespace brazen::cuda
