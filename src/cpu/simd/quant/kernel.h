#pragma once

// How every quantized product reads its activations, and how it ends.

#include "cpu/simd/formats/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Converts `count` elements of a token, from `first` on, to floats.
inline void read_floats(const FloatRows& x, int64_t token, int64_t first, int64_t count,
                        float* floats) {
  visit_float(x.dtype, [&]<class T>() {
    convert_row(reinterpret_cast<const T*>(x.rows[token]) + first, floats, count);
  });
}

/// The epilogue: takes one token's finished sums for `count` columns of the output, which start at
/// `first` and lie `spacing` apart. No kernel writes the output in any other way.
inline void finish(const Epilogue& epilogue, int64_t token, int64_t first, int64_t count,
                   int64_t spacing, const F32* sums) {
  visit_float(epilogue.out.dtype, [&]<class T>() {
    T* out = reinterpret_cast<T*>(epilogue.out.rows[token]) + first;
    store_row(reinterpret_cast<const float*>(sums), 1, count, out, spacing);
  });
}

}  // namespace brazen::cpu::BRAZEN_ISA
