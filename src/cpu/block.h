#pragma once

// Loops over a block of elements. A dtype is widened to its compute dtype to be worked on, so that
// there are loops for seven types instead of fourteen.

#include <cstdint>

#include "brazen/dtype.h"
#include "core/scalar/function.h"
#include "cpu/isa.h"

namespace brazen::cpu {

/// Half types widen to float32; booleans, as 0 and 1, and narrow integers to int32.
constexpr Dtype compute_dtype(Dtype dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_half(dtype) ? float32 : int32;
}

template <class T>
using Computed =
    std::conditional_t<(sizeof(T) >= 4), T, std::conditional_t<std::is_class_v<T>, float, int32_t>>;

/// Calls the template lambda `visitor` with each type in turn.
template <class... Types>
struct TypeList {
  template <class Visitor>
  static constexpr void each(Visitor visitor) {
    (visitor.template operator()<Types>(), ...);
  }
};
using ComputeTypes = TypeList<float, double, int32_t, uint32_t, int64_t, uint64_t, complex64_t>;
using NarrowTypes = TypeList<bool, int8_t, uint8_t, int16_t, uint16_t, float16_t, bfloat16_t>;

/// A table with an entry for each dtype.
template <class T>
struct ByDtype {
  constexpr T& operator[](Dtype dtype) { return entries[static_cast<int>(dtype)]; }
  constexpr const T& operator[](Dtype dtype) const { return entries[static_cast<int>(dtype)]; }

  T entries[kDtypeCount] = {};
};

/// Computes `count` dense elements. Operands that it lacks are not read, and `out` may be one of
/// the operands if their elements are equally wide.
using BlockLoop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

/// Widens `rows` by `columns` strided elements into a dense block.
using BlockLoad = void (*)(void* out, const void* source, int64_t rows, int64_t columns,
                           int64_t row_stride, int64_t column_stride);

struct ConversionLoops {
  ByDtype<BlockLoad> load;
  /// Narrows from the compute dtype to the stored one.
  ByDtype<BlockLoop> store;
  /// `cast[from][to]` converts from a compute dtype to the widened values of any dtype.
  ByDtype<ByDtype<BlockLoop>> cast;
};
BRAZEN_SIMD_TABLE(ConversionLoops, conversion_loops)

/// For each scalar function and compute dtype of its operands, a loop or null.
struct FunctionLoops {
  constexpr ByDtype<BlockLoop>& operator[](scalar::Function function) {
    return entries[static_cast<int>(function)];
  }
  constexpr const ByDtype<BlockLoop>& operator[](scalar::Function function) const {
    return entries[static_cast<int>(function)];
  }

  ByDtype<BlockLoop> entries[scalar::kFunctionCount] = {};
};
/// Every function, from its scalar expression.
BRAZEN_SIMD_TABLE(FunctionLoops, expression_loops)
/// Vector versions of the float32 functions whose expressions call the C library.
BRAZEN_SIMD_TABLE(FunctionLoops, vector_math_loops)

/// The fastest loop for a function of operands that are widened from `dtype`.
inline BlockLoop loop_for(scalar::Function function, Dtype dtype) {
  const BlockLoop vectorised = vector_math_loops()[function][compute_dtype(dtype)];
  return vectorised != nullptr ? vectorised : expression_loops()[function][compute_dtype(dtype)];
}

}  // namespace brazen::cpu
