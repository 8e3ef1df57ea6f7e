#pragma once

// The vector kernels that read packed weights. docs/quantized-kernels.md says how they work.

#include <cstddef>
#include <cstdint>

#include "brazen/dtype.h"
#include "cpu/isa.h"
#include "quant/format.h"

namespace brazen::cpu {

/// Rows of bytes.
struct ByteRows {
  const std::byte* data = nullptr;
  int64_t stride = 0;
};

/// One quantized matrix, packed along its rows. The arrays that its format lacks are null.
struct PackedMatrix {
  const quant::Format* format;
  int64_t rows, columns;
  ByteRows codes, scales, biases;
  Dtype scale_dtype;
};

/// Rows of float32, float16 or bfloat16, each at an address of its own.
struct FloatRows {
  std::byte* const* rows;
  int64_t count;
  Dtype dtype;
};

/// Kernels go along a row this many values at a time: a whole number of any format's blocks.
inline constexpr int64_t kSpan = 256;

/// A product with more than kFewTokens tokens takes this many rows of weights at a time. With fewer
/// it is bound by memory, and takes a vector's worth, which is at most kStreamRows.
inline constexpr int64_t kPanelRows = 64;
inline constexpr int64_t kStreamRows = 16;
inline constexpr int64_t kFewTokens = 4;

/// The most rows of activations, or tokens, that one call of a product takes.
inline constexpr int64_t kMaxTokens = 576;

/// One way to multiply activations by the transpose of a packed matrix.
struct ProductKernels {
  /// The bytes that `arrange` writes for each token.
  int64_t (*token_bytes)(const PackedMatrix& w);
  /// Writes tokens [first, last) of x into `arranged`, which has room for all of x.
  void (*arrange)(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
                  std::byte* arranged);
  /// Fills columns [first, last) of `out` from those rows of w.
  void (*multiply)(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
                   const FloatRows& out);
};

/// Which values of a packed matrix to decode, and where they go.
struct Decoding {
  const int64_t* ids;  ///< The rows, or null for those from `first_row` on.
  int64_t first_row, rows;
  int64_t first_column, columns;  ///< The first is a multiple of kSpan.
  std::byte* out;
  int64_t out_stride;  ///< In elements.
  Dtype dtype;
  /// Whether affine values are rounded to the scales' dtype, as op::kDequantize describes.
  bool rounds_as_scales;
};

struct QuantizedKernels {
  /// Rounds the activations to int8. Only for formats of which `has_integer_codes` holds.
  ProductKernels int8;
  /// Stays in float32. It decodes the weights anew for every few tokens.
  ProductKernels exact;
  bool (*has_integer_codes)(const quant::Format& format);
  /// Fills `count` columns of x @ w, in float32, for at most kFewTokens tokens. They start at
  /// `first`, a multiple of kSpan, and are at most kSpan.
  void (*multiply_untransposed)(const PackedMatrix& w, int64_t first, int64_t count,
                                const FloatRows& x, const FloatRows& out);
  void (*decode)(const PackedMatrix& w, const Decoding& decoding);
};

BRAZEN_SIMD_TABLE(QuantizedKernels, quantized_kernels)

}  // namespace brazen::cpu
