#include "comm/reduce.h"

#include <cstring>
#include <limits>
#include <tuple>

namespace brazen::comm {
namespace {

template <class T>
using Bits = std::conditional_t<sizeof(T) == 2, int16_t,
                                std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;

/// An integer that orders as the float does, with -0 below 0.
template <class T>
Bits<T> order(T value) {
  const auto bits = std::bit_cast<Bits<T>>(value);
  return bits < 0 ? bits ^ std::numeric_limits<Bits<T>>::max() : bits;
}

template <class T>
bool is_nan(T value) {
  constexpr auto kInfinity = std::bit_cast<Bits<T>>(T(std::numeric_limits<float>::infinity()));
  return (std::bit_cast<Bits<T>>(value) & std::numeric_limits<Bits<T>>::max()) > kInfinity;
}

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
T sum(T a, T b) {
  return static_cast<T>(a + b);
}

template <class T, bool kMax>
T extreme(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return (a < b) == kMax ? b : a;
  } else if constexpr (std::is_same_v<T, complex64_t>) {
    if (a != a || b != b) return {kNan, kNan};
    const auto key = [](T z) {
      return std::tuple(z.real(), z.imag(), order(z.real()), order(z.imag()));
    };
    return (key(a) < key(b)) == kMax ? b : a;
  } else {
    // Choosing among integers lets the compiler vectorize the half types too.
    constexpr auto kNanBits = std::bit_cast<Bits<T>>(T(kNan));
    const auto chosen =
        (order(a) < order(b)) == kMax ? std::bit_cast<Bits<T>>(b) : std::bit_cast<Bits<T>>(a);
    return std::bit_cast<T>(is_nan(a) || is_nan(b) ? kNanBits : chosen);
  }
}

template <class T, T (*combine)(T, T)>
void apply(const void* a, const void* b, void* out, size_t bytes) {
  const size_t count = bytes / sizeof(T);
  // Buffers coincide or are apart, so no element depends on another.
#pragma GCC ivdep
  for (size_t i = 0; i < count; ++i) {
    T x, y;
    std::memcpy(&x, static_cast<const char*>(a) + i * sizeof(T), sizeof(T));
    std::memcpy(&y, static_cast<const char*>(b) + i * sizeof(T), sizeof(T));
    const T result = combine(x, y);
    std::memcpy(static_cast<char*>(out) + i * sizeof(T), &result, sizeof(T));
  }
}

}  // namespace

Reducer reducer(Kind kind, Dtype dtype) {
  if (dtype == bool_) return reducer(kind == Kind::all_min ? kind : Kind::all_max, uint8);
  return visit_dtype(dtype, [&]<class Stored>() -> Reducer {
    using T = std::conditional_t<std::is_same_v<Stored, bool>, uint8_t, Stored>;
    if (kind == Kind::all_max) return apply<T, extreme<T, true>>;
    if (kind == Kind::all_min) return apply<T, extreme<T, false>>;
    if constexpr (std::is_integral_v<T>) {
      using Wrapping = std::make_unsigned_t<T>;
      return apply<Wrapping, sum<Wrapping>>;
    } else if constexpr (std::is_same_v<T, complex64_t>) {
      return apply<float, sum<float>>;
    } else {
      return apply<T, sum<T>>;
    }
  });
}

}  // namespace brazen::comm
