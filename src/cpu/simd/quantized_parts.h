#pragma once

// What the files behind `quantized_kernels()` share.

#include "cpu/quant/quantized_kernels.h"
#include "cpu/simd/vec.h"

namespace brazen::cpu::BRAZEN_ISA {

// The members of ProductKernels and QuantizedKernels, which describe them.
int64_t int8_token_bytes(const PackedMatrix& w);
void arrange_int8(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
                  std::byte* arranged);
/// Takes one token or, with more than the portable vectors, up to kFewTokens.
void multiply_streaming(const PackedMatrix& w, int64_t first, int64_t last,
                        const std::byte* arranged, const FloatRows& out);
/// Takes two tokens or more.
void multiply_tiles(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
                    const FloatRows& out);
ProductKernels exact_product();
void multiply_untransposed(const PackedMatrix& w, int64_t first, int64_t count, const FloatRows& x,
                           const FloatRows& out);
void decode(const PackedMatrix& w, const Decoding& decoding);

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/// Calls `visitor` with the address as a pointer to float, bfloat16 or float16.
template <class Visitor>
BRAZEN_INLINE void visit_floats(std::byte* data, Dtype dtype, const Visitor& visitor) {
  if (dtype == bfloat16) return visitor(reinterpret_cast<bfloat16_t*>(data));
  if (dtype == float16) return visitor(reinterpret_cast<float16_t*>(data));
  visitor(reinterpret_cast<float*>(data));
}

/// Converts `count` elements of a row, from `first` on, to floats or from them.
inline void read_floats(const FloatRows& x, int64_t row, int64_t first, int64_t count,
                        float* floats) {
  visit_floats(x.rows[row], x.dtype, [&](auto* data) { convert_row(data + first, floats, count); });
}
inline void write_floats(const FloatRows& out, int64_t row, int64_t first, int64_t count,
                         const F32* floats) {
  visit_floats(out.rows[row], out.dtype, [&](auto* data) {
    convert_row(reinterpret_cast<const float*>(floats), data + first, count);
  });
}

/// Calls `visitor.operator()<N>()` with N equal to `count`, which is in [1, kMost].
template <int kMost, class Visitor>
BRAZEN_INLINE void visit_count(int64_t count, const Visitor& visitor) {
  if constexpr (kMost > 1) {
    if (count < kMost) return visit_count<kMost - 1>(count, visitor);
  }
  visitor.template operator()<kMost>();
}

}  // namespace brazen::cpu::BRAZEN_ISA
