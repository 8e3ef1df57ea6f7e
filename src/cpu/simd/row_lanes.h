#pragma once

// Reads rows of bytes with a lane for each row: vector i holds 32-bit word i of every row.

#include "cpu/quantized_kernels.h"
#include "cpu/simd/quads.h"

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr int kCacheLine = 64;

/// A row of one array for each lane.
struct RowLanes {
  const std::byte* rows[kLanes];
  int64_t length;    ///< The bytes in a row.
  int64_t readable;  ///< The bytes from the start of every row that lie within the array.
  int64_t next;      ///< How far on the rows that will be read next are, or 0 to prefetch nothing.
};

/// A row of a packed matrix for each lane.
struct MatrixLanes {
  /// Takes rows [first, first + count) or, given `ids`, the rows at those positions in it. Spare
  /// lanes repeat the last.
  void point_at(const PackedMatrix& w, int64_t first, int64_t count, const int64_t* ids = nullptr);

  /// Makes reading these rows prefetch, running on into the kLanes rows that follow them.
  void prefetch_as_read();

  const PackedMatrix* matrix;
  RowLanes codes, scales, biases;
  /// Whether `read_scales` clears the last two bits of float32 scales (see int8_steps.h).
  bool shortens_scales = false;
};

/// Words are read four at a time, so up to three spare ones follow those asked for.
constexpr int64_t words_for(int64_t bytes) { return (bytes + 15) / 16 * 4; }

/// The most bytes that `read_words` takes.
inline constexpr int64_t kMaxRead = 272;

/// Transposes bytes [offset, offset + bytes) of each row into `words_for(bytes)` vectors.
void read_words(const RowLanes& lanes, int64_t offset, int64_t bytes, U32* words);

/// The most values whose scales `read_scales` takes.
inline constexpr int64_t kSection = 4 * kSpan;

/// Reads the scales, and any biases, that a format keeps in arrays of their own for values
/// [first, first + count). Gives one for every `step` values, with room for kSection values' worth.
void read_scales(const MatrixLanes& lanes, int64_t first, int64_t count, int step, F32* scales,
                 F32* biases);

/// Transposes a square of kLanes vectors in place.
void transpose_square(F32* vectors);

}  // namespace brazen::cpu::BRAZEN_ISA
