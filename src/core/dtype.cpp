#include "brazen/dtype.h"

#include <algorithm>
#include <cfloat>

#include "core/error.h"

namespace brazen {

std::string_view name_of(Dtype dtype) {
  constexpr std::string_view kNames[kDtypeCount] = {
      "bool",  "uint8", "uint16",  "uint32",  "uint64",  "int8",     "int16",
      "int32", "int64", "float16", "float32", "float64", "bfloat16", "complex64"};
  return kNames[static_cast<int>(dtype)];
}

Dtype promote_types(Dtype a, Dtype b) {
  if (a == b || b == bool_) return a;
  if (a == bool_) return b;
  if (a == complex64 || b == complex64) return complex64;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (is_half(a) && is_half(b)) return float32;
  if (is_unsigned(a) == is_unsigned(b)) return size_of(a) > size_of(b) ? a : b;

  const Dtype without_sign = is_unsigned(a) ? a : b;
  const Dtype with_sign = is_unsigned(a) ? b : a;
  const int64_t bytes = std::max(2 * size_of(without_sign), size_of(with_sign));
  return bytes == 2 ? int16 : bytes == 4 ? int32 : bytes == 8 ? int64 : float32;
}

finfo::finfo(Dtype of) : dtype(of == complex64 ? float32 : of), bits(8 * size_of(dtype)) {
  struct Limits {
    Dtype dtype;
    double max, eps, smallest_normal;
  };
  constexpr Limits kLimits[] = {{float16, 65504.0, 0x1p-10, 0x1p-14},
                                {bfloat16, 0x1.fep127, 0x1p-7, FLT_MIN},
                                {float32, FLT_MAX, FLT_EPSILON, FLT_MIN},
                                {float64, DBL_MAX, DBL_EPSILON, DBL_MIN}};
  const auto* row = std::ranges::find(kLimits, dtype, &Limits::dtype);
  if (row == std::end(kLimits)) fail("finfo", "The dtype ", of, " is not inexact.");
  max = row->max;
  min = -max;
  eps = row->eps;
  smallest_normal = row->smallest_normal;
}

iinfo::iinfo(Dtype of) : dtype(of), bits(8 * size_of(of)) {
  if (!is_integer(of)) fail("iinfo", "The dtype ", of, " is not an integer type.");
  max = UINT64_MAX >> (64 - bits + (is_unsigned(of) ? 0 : 1));
  min = is_unsigned(of) ? 0 : -static_cast<int64_t>(max) - 1;
}

}  // namespace brazen
