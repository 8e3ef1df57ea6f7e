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
  /// How many more rows the arrays have, as in a stack of experts. Reads may run on into those.
  int64_t rows_after = 0;

  /// Whether each row's codes start where those of the row before it end.
  bool rows_adjoin() const {
    return codes.stride == columns / format->group_size * format->block_bytes;
  }
};

/// Rows of float32, float16 or bfloat16, each at an address of its own.
struct FloatRows {
  std::byte* const* rows;
  int64_t count;
  Dtype dtype;

  FloatRows part(int64_t first, int64_t tokens) const { return {rows + first, tokens, dtype}; }
};

/// What becomes of a product's float32 sums. Every kernel hands them to `finish`, in
/// simd/quant/kernel.h.
struct Epilogue {
  FloatRows out;

  /// For tokens [first, first + tokens).
  Epilogue part(int64_t first, int64_t tokens) const { return {out.part(first, tokens)}; }
};

/// Kernels go along a row this many values at a time: a whole number of any format's blocks.
inline constexpr int64_t kChunk = 256;

/// A product with more than kFewTokens tokens takes this many rows of weights at a time. With fewer
/// it is bound by memory, and takes a vector's worth, which is at most kStreamRows.
inline constexpr int64_t kPanelRows = 64;
inline constexpr int64_t kStreamRows = 16;
inline constexpr int64_t kFewTokens = 4;

/// The most rows of activations, or tokens, that one call of a product takes.
inline constexpr int64_t kMaxTokens = 576;

/// At most kMaxTokens tokens that meet one matrix.
struct MatmulJob {
  const PackedMatrix* w;
  FloatRows x;
  Epilogue epilogue;
  std::byte* packed;  ///< Room for x as the kernel packs it.
  /// Whether a gemv reads the rows, which then adjoin, as one stream and not as one for each lane.
  bool one_stream;
  /// The matrix that this thread will read next, from its first row, or null. It is only
  /// prefetched.
  const PackedMatrix* next = nullptr;
};

/// One way to multiply activations by a packed matrix. dispatch.cpp chooses among them.
struct MatmulKernel {
  bool (*supports)(const PackedMatrix& w, int64_t tokens);
  /// The bytes that `pack` writes for each token.
  int64_t (*token_bytes)(const PackedMatrix& w);
  /// Writes tokens [first, last) to `job.packed`.
  void (*pack)(const MatmulJob& job, int64_t first, int64_t last);
  /// Computes columns [first, last) of the output.
  void (*multiply)(const MatmulJob& job, int64_t first, int64_t last);
};

// For x @ w^T, each from the file of its name in simd/quant/. The int8 kernels round the
// activations, and those of one level all give the same bits.
BRAZEN_SIMD_TABLE(MatmulKernel, int8_gemv)
BRAZEN_SIMD_TABLE(MatmulKernel, int8_gemv_rowwise)
BRAZEN_SIMD_TABLE(MatmulKernel, int8_gemm)
BRAZEN_SIMD_TABLE(MatmulKernel, int8_gemm_winograd)
BRAZEN_SIMD_TABLE(MatmulKernel, float_gemv)
/// For x @ w. It packs nothing, and `multiply` takes one chunk of at most kFewTokens tokens.
BRAZEN_SIMD_TABLE(MatmulKernel, float_gemv_transposed)

/// Which values of a packed matrix to decode, and where they go.
struct Decoding {
  const int64_t* ids;  ///< The rows, or null for those from `first_row` on.
  int64_t first_row, rows;
  int64_t first_column, columns;  ///< The first is a multiple of kChunk.
  std::byte* out;
  int64_t out_stride;  ///< In elements.
  Dtype dtype;
  /// Whether affine values are rounded to the scales' dtype, as op::kDequantize describes.
  bool rounds_as_scales;
};

struct Dequantizer {
  void (*decode)(const PackedMatrix& w, const Decoding& decoding);
};
BRAZEN_SIMD_TABLE(Dequantizer, dequantizer)

}  // namespace brazen::cpu
