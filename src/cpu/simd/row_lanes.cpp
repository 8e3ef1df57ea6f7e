#include "cpu/simd/row_lanes.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// A piece is 16 bytes: the width within which shuffles are cheap.
constexpr int kPiece = 16;
/// The pieces of a row that are taken together. Rows a multiple of 4 KB apart evict each other from
/// the first-level cache, so a line should be visited as few times as the registers allow.
constexpr int kPiecesAtOnce = kLanes / 4;

/// Transposes the 4 by 4 words in each piece of four vectors.
BRAZEN_INLINE void transpose_pieces(const U32 (&in)[4], U32* out) {
#if BRAZEN_LANES == 16
#define BRAZEN_EACH_PIECE(a, b, c, d) \
  a, b, c, d, a + 4, b + 4, c + 4, d + 4, a + 8, b + 8, c + 8, d + 8, a + 12, b + 12, c + 12, d + 12
#elif BRAZEN_LANES == 8
#define BRAZEN_EACH_PIECE(a, b, c, d) a, b, c, d, a + 4, b + 4, c + 4, d + 4
#else
#define BRAZEN_EACH_PIECE(a, b, c, d) a, b, c, d
#endif
  constexpr int kNext = kLanes;
  const auto front = [](U32 a, U32 b) {
    return __builtin_shufflevector(a, b, BRAZEN_EACH_PIECE(0, kNext, 1, kNext + 1));
  };
  const auto back = [](U32 a, U32 b) {
    return __builtin_shufflevector(a, b, BRAZEN_EACH_PIECE(2, kNext + 2, 3, kNext + 3));
  };
  const U32 mixed[4] = {front(in[0], in[1]), front(in[2], in[3]), back(in[0], in[1]),
                        back(in[2], in[3])};
  for (int i = 0; i < 4; i += 2) {
    out[i] =
        __builtin_shufflevector(mixed[i], mixed[i + 1], BRAZEN_EACH_PIECE(0, 1, kNext, kNext + 1));
    out[i + 1] = __builtin_shufflevector(mixed[i], mixed[i + 1],
                                         BRAZEN_EACH_PIECE(2, 3, kNext + 2, kNext + 3));
  }
#undef BRAZEN_EACH_PIECE
}

/// One piece from each of rows 0, 4, 8 and so on.
BRAZEN_INLINE U32 join_pieces(const std::byte* const* rows, int64_t offset) {
#if BRAZEN_LANES == 16
  __m512i joined = _mm512_castsi128_si512(load<__m128i>(rows[0] + offset));
  joined = _mm512_inserti32x4(joined, load<__m128i>(rows[4] + offset), 1);
  joined = _mm512_inserti32x4(joined, load<__m128i>(rows[8] + offset), 2);
  return as<U32>(_mm512_inserti32x4(joined, load<__m128i>(rows[12] + offset), 3));
#elif BRAZEN_LANES == 8
  return as<U32>(
      _mm256_set_m128i(load<__m128i>(rows[4] + offset), load<__m128i>(rows[0] + offset)));
#else
  return load<U32>(rows[0] + offset);
#endif
}

template <int kPieces>
BRAZEN_INLINE void transpose(const std::byte* const* rows, int64_t offset, U32* words) {
  U32 joined[kPieces][4];
  BRAZEN_UNROLL
  for (int i = 0; i < 4; ++i) {
#if BRAZEN_LANES == 16
    if constexpr (kPieces > 1) {
      // Two pieces at a time take half the loads and fewer merges.
      BRAZEN_UNROLL
      for (int piece = 0; piece < kPieces; piece += 2) {
        const auto join = [&, at = offset + piece * kPiece](int row) {
          return _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(rows[row] + at)),
                                    load<__m256i>(rows[row + 4] + at), 1);
        };
        const __m512i upper = join(i), lower = join(i + 8);
        joined[piece][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0x88));
        joined[piece + 1][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0xdd));
      }
      continue;
    }
#endif
    BRAZEN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      joined[piece][i] = join_pieces(rows + i, offset + piece * kPiece);
    }
  }
  BRAZEN_UNROLL
  for (int piece = 0; piece < kPieces; ++piece) transpose_pieces(joined[piece], words + 4 * piece);
}

/// For the end of an array, past which a whole piece would reach.
[[gnu::noinline]] void read_words_from_copy(const RowLanes& lanes, int64_t offset, int64_t bytes,
                                            U32* words) {
  std::byte copies[kLanes][kMaxRead] = {};
  RowLanes padded{{}, kMaxRead, kMaxRead, 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(copies[lane], lanes.rows[lane] + offset, bytes);
    padded.rows[lane] = copies[lane];
  }
  read_words(padded, 0, bytes, words);
}

/// With a line in flight for each row, this many bytes ahead cover the latency of memory.
constexpr int64_t kPrefetchDistance = 256;

BRAZEN_INLINE void prefetch(const RowLanes& lanes, int64_t offset, int64_t bytes) {
  for (int64_t at = (offset + kCacheLine - 1) & -kCacheLine; at < offset + bytes;
       at += kCacheLine) {
    int64_t ahead = at + (lanes.length < kPrefetchDistance ? lanes.length : kPrefetchDistance);
    if (ahead >= lanes.length) ahead += lanes.next - lanes.length;
    BRAZEN_UNROLL
    for (const std::byte* row : lanes.rows) __builtin_prefetch(row + ahead, 0, 2);
  }
}

void point_lanes(RowLanes& lanes, const ByteRows& array, int64_t array_rows, int64_t length,
                 const int64_t (&rows)[kLanes]) {
  int64_t furthest = INT64_MIN;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int64_t offset = rows[lane] * array.stride;
    lanes.rows[lane] = array.data + offset;
    furthest = offset > furthest ? offset : furthest;
  }
  lanes.length = length;
  lanes.readable = (array.stride > 0 ? (array_rows - 1) * array.stride : 0) + length - furthest;
  lanes.next = 0;
}

/// Element `index` of those in a word, for each kind of scale.
BRAZEN_INLINE F32 float32_of(U32 word, int /*index*/) { return as<F32>(word); }
BRAZEN_INLINE F32 short_float32_of(U32 word, int /*index*/) { return as<F32>(word & ~3U); }
BRAZEN_INLINE F32 bfloat16_of(U32 word, int index) {
  return as<F32>(index == 0 ? word << 16 : word & 0xffff0000U);
}
BRAZEN_INLINE F32 e8m0_of(U32 word, int index) {
  const U32 code = byte_of(word, index);
  // One more bit turns zero into 2^-127, and infinity into NaN.
  return as<F32>(code << 23 | (as<U32>((code == 0U) | (code == 0xffU)) & 1U << 22));
}

template <int kSize, F32 (*kElement)(U32, int)>
void read_elements(const RowLanes& lanes, int64_t first, int64_t count, F32* floats) {
  U32 words[words_for(kMaxRead)];
  read_words(lanes, first * kSize, count * kSize, words);
  constexpr int kInWord = 4 / kSize;
  for (int64_t i = 0; i * kInWord < count; ++i) {
    BRAZEN_UNROLL
    for (int j = 0; j < kInWord; ++j) floats[i * kInWord + j] = kElement(words[i], j);
  }
}

auto* reader_of_scales(const MatrixLanes& lanes) {
  const PackedMatrix& w = *lanes.matrix;
  if (w.format->scales == quant::Scales::e8m0) return read_elements<1, e8m0_of>;
  if (w.format->scales == quant::Scales::e4m3) return read_elements<1, e4m3_of>;
  if (w.scale_dtype == bfloat16) return read_elements<2, bfloat16_of>;
  if (w.scale_dtype == float16) return read_elements<2, half_of>;
  return lanes.shortens_scales ? read_elements<4, short_float32_of> : read_elements<4, float32_of>;
}

}  // namespace

void MatrixLanes::point_at(const PackedMatrix& w, int64_t first, int64_t count,
                           const int64_t* ids) {
  matrix = &w;
  int64_t rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) rows[lane] = first + (lane < count ? lane : count - 1);
  if (ids != nullptr) {
    for (int64_t& row : rows) row = ids[row];
  }
  const int64_t groups = w.columns >> __builtin_ctz(w.format->group_size);
  point_lanes(codes, w.codes, w.rows, groups * w.format->block_bytes, rows);
  const int64_t scale_bytes = groups * size_of(w.scale_dtype);
  if (w.scales.data != nullptr) point_lanes(scales, w.scales, w.rows, scale_bytes, rows);
  if (w.biases.data != nullptr) point_lanes(biases, w.biases, w.rows, scale_bytes, rows);
}

void MatrixLanes::prefetch_as_read() {
  codes.next = kLanes * matrix->codes.stride;
  scales.next = kLanes * matrix->scales.stride;
  biases.next = kLanes * matrix->biases.stride;
}

void read_words(const RowLanes& lanes, int64_t offset, int64_t bytes, U32* words) {
  const int64_t end = offset + words_for(bytes) * 4;
  if (end > lanes.readable) [[unlikely]] {
    return read_words_from_copy(lanes, offset, bytes, words);
  }
  if (lanes.next != 0) prefetch(lanes, offset, bytes);
  const auto take = [&]<int kPieces>() {
    for (; offset + kPieces * kPiece <= end; offset += kPieces * kPiece, words += 4 * kPieces) {
      transpose<kPieces>(lanes.rows, offset, words);
    }
  };
  if constexpr (kPiecesAtOnce >= 4) take.operator()<4>();
  if constexpr (kPiecesAtOnce >= 2) take.operator()<2>();
  take.operator()<1>();
}

void read_scales(const MatrixLanes& lanes, int64_t first, int64_t count, int step, F32* scales,
                 F32* biases) {
  const quant::Format& format = *lanes.matrix->format;
  const int shift = __builtin_ctz(format.group_size);
  const int64_t groups = count >> shift;
  const auto read = [&, reader = reader_of_scales(lanes)](const RowLanes& array, F32* floats) {
    reader(array, first >> shift, groups, floats);
    if (format.group_size == step) return;
    const int repeats = shift - __builtin_ctz(step);
    for (int64_t i = (groups << repeats) - 1; i > 0; --i) floats[i] = floats[i >> repeats];
  };
  read(lanes.scales, scales);
  if (format.has_biases()) read(lanes.biases, biases);
}

void transpose_square(F32* vectors) {
  const std::byte* rows[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = reinterpret_cast<const std::byte*>(vectors + i);
  U32 words[kLanes];
  transpose<kPiecesAtOnce>(rows, 0, words);
  for (int i = 0; i < kLanes; ++i) vectors[i] = as<F32>(words[i]);
}

}  // namespace brazen::cpu::BRAZEN_ISA
