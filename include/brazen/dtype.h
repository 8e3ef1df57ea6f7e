#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "brazen/half.h"

namespace brazen {

using complex64_t = std::complex<float>;

/// An element type. The numbers are stored in exported functions, so they never change.
enum class Dtype : uint8_t {
  bool_,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  float32,
  float64,
  bfloat16,
  complex64,
};
using enum Dtype;
inline constexpr int kDtypeCount = 14;

/// A set of dtypes, as a mask over their numbers.
enum class DtypeCategory : uint16_t {
  unsignedinteger = 0x001e,
  signedinteger = 0x01e0,
  integer = 0x01fe,
  floating = 0x1e00,
  complexfloating = 0x2000,
  inexact = 0x3e00,
  number = 0x3ffe,
  generic = 0x3fff,
};

constexpr bool issubdtype(Dtype dtype, DtypeCategory category) {
  return ((static_cast<unsigned>(category) >> static_cast<unsigned>(dtype)) & 1U) != 0;
}
constexpr bool issubdtype(DtypeCategory part, DtypeCategory whole) {
  return (static_cast<unsigned>(part) & ~static_cast<unsigned>(whole)) == 0;
}
constexpr bool is_floating(Dtype dtype) { return issubdtype(dtype, DtypeCategory::floating); }
constexpr bool is_inexact(Dtype dtype) { return issubdtype(dtype, DtypeCategory::inexact); }
constexpr bool is_integer(Dtype dtype) { return issubdtype(dtype, DtypeCategory::integer); }
constexpr bool is_unsigned(Dtype dtype) {
  return issubdtype(dtype, DtypeCategory::unsignedinteger);
}
constexpr bool is_half(Dtype dtype) { return dtype == float16 || dtype == bfloat16; }

/// Bytes in one element.
constexpr int64_t size_of(Dtype dtype) {
  constexpr uint8_t kSizes[kDtypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8};
  return kSizes[static_cast<int>(dtype)];
}

/// "float32", "bool" and so on.
std::string_view name_of(Dtype dtype);

/// The dtype of an operation between the two.
Dtype promote_types(Dtype a, Dtype b);

/// The dtype itself if it is inexact, and otherwise float32.
constexpr Dtype at_least_float(Dtype dtype) { return is_inexact(dtype) ? dtype : float32; }

/// A C++ type that an array can hold.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float16_t> ||
                  std::is_same_v<T, bfloat16_t> || std::is_same_v<T, complex64_t>;

/// The dtype whose elements are stored as T.
template <Element T>
inline constexpr Dtype dtype_of = [] {
  if (std::is_same_v<T, bool>) return bool_;
  if (std::is_same_v<T, float16_t>) return float16;
  if (std::is_same_v<T, bfloat16_t>) return bfloat16;
  if (std::is_same_v<T, complex64_t>) return complex64;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  const int first = static_cast<int>(std::is_signed_v<T> ? int8 : uint8);
  return static_cast<Dtype>(first + std::countr_zero(sizeof(T)));
}();

/// Calls the template lambda `visitor` with the C++ type of `dtype`:
/// `visit_dtype(dtype, [&]<class T>() { ... })`.
template <class Visitor>
decltype(auto) visit_dtype(Dtype dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case bool_: return visitor.template operator()<bool>();
    case uint8: return visitor.template operator()<uint8_t>();
    case uint16: return visitor.template operator()<uint16_t>();
    case uint32: return visitor.template operator()<uint32_t>();
    case uint64: return visitor.template operator()<uint64_t>();
    case int8: return visitor.template operator()<int8_t>();
    case int16: return visitor.template operator()<int16_t>();
    case int32: return visitor.template operator()<int32_t>();
    case int64: return visitor.template operator()<int64_t>();
    case float16: return visitor.template operator()<float16_t>();
    case float32: return visitor.template operator()<float>();
    case float64: return visitor.template operator()<double>();
    case bfloat16: return visitor.template operator()<bfloat16_t>();
    case complex64: break;
  }
  // clang-format on
  return visitor.template operator()<complex64_t>();
}

/// Converts one element as `astype` does. A complex value gives its real part. A float that an
/// integer type cannot hold saturates at 64 bits and then wraps, except that int32 saturates, and
/// NaN gives 0.
template <Element To, Element From>
constexpr To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, bool>) {
    if constexpr (std::is_class_v<From> && sizeof(From) == 2) {
      return static_cast<float>(value) != 0;
    } else {
      return value != From{};
    }
  } else if constexpr (std::is_same_v<From, complex64_t>) {
    return convert<To>(value.real());
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (value != value) return 0;
    if (dtype_of<To> == uint64 && value >= 0x1p63) {
      return static_cast<To>(value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value));
    }
    constexpr bool kInt32 = dtype_of<To> == int32;
    constexpr From kLimit = kInt32 ? 0x1p31 : 0x1p63;
    if (value >= kLimit) return static_cast<To>(kInt32 ? INT32_MAX : INT64_MAX);
    if (value <= -kLimit) return static_cast<To>(kInt32 ? INT32_MIN : INT64_MIN);
    return static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// The range and precision of a floating dtype, or of the parts of a complex one.
struct finfo {
  explicit finfo(Dtype of);
  Dtype dtype;
  int bits;
  double min, max, eps, smallest_normal;
};

/// The range of an integer dtype.
struct iinfo {
  explicit iinfo(Dtype of);
  Dtype dtype;
  int bits;
  int64_t min;
  uint64_t max;
};

}  // namespace brazen
