#pragma once

// Dtypes as DLPack describes them.

#include <nanobind/ndarray.h>

#include <optional>

#include "brazen/dtype.h"

namespace brazen::python {

constexpr nanobind::dlpack::dtype to_dlpack_type(Dtype dtype) {
  using Code = nanobind::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_floating(dtype)) code = dtype == bfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == bool_) code = Code::Bool;
  if (dtype == complex64) code = Code::Complex;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

constexpr std::optional<Dtype> from_dlpack_type(nanobind::dlpack::dtype type) {
  for (int number = 0; number < kDtypeCount; ++number) {
    if (to_dlpack_type(static_cast<Dtype>(number)) == type) return static_cast<Dtype>(number);
  }
  return std::nullopt;
}

}  // namespace brazen::python
