#include "cpu/simd/row_lanes.h"

#include <utility>

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// The pieces of a row that are taken together. Rows a multiple of 4 KB apart evict each other from
/// the first-level cache, so a line should be visited as few times as the registers allow.
constexpr int kPiecesAtOnce = kLanes / 4;

/// Within each piece, takes `kRun` words from each vector in turn, starting at word `kFirst`.
template <int kRun, int kFirst, int... kLane>
BRAZEN_INLINE U32 interleave(U32 a, U32 b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b,
                                 (kLane / kRun % 2 * kLanes + kLane / 4 * 4 + kFirst +
                                  (kRun == 1 ? kLane % 4 / 2 : kLane % 2))...);
}

/// Transposes the 4 by 4 words in each piece of four vectors.
BRAZEN_INLINE void transpose_pieces(const U32 (&in)[4], U32* out) {
  constexpr std::make_integer_sequence<int, kLanes> kAll;
  const U32 mixed[4] = {interleave<1, 0>(in[0], in[1], kAll), interleave<1, 0>(in[2], in[3], kAll),
                        interleave<1, 2>(in[0], in[1], kAll), interleave<1, 2>(in[2], in[3], kAll)};
  for (int i = 0; i < 4; i += 2) {
    out[i] = interleave<2, 0>(mixed[i], mixed[i + 1], kAll);
    out[i + 1] = interleave<2, 2>(mixed[i], mixed[i + 1], kAll);
  }
}

template <int kPieces>
BRAZEN_INLINE void transpose(const std::byte* row, int64_t stride, U32* words) {
  const int64_t gap = 4 * stride;
  U32 joined[kPieces][4];
  BRAZEN_UNROLL
  for (int i = 0; i < 4; ++i, row += stride) {
    // Otherwise the compiler keeps a pointer for each row, most of them on the stack.
    asm("" : "+r"(row));
#if BRAZEN_LANES == 16
    if constexpr (kPieces > 1) {
      // Two pieces at a time take half the loads and fewer merges.
      BRAZEN_UNROLL
      for (int piece = 0; piece < kPieces; piece += 2) {
        const auto join = [gap](const std::byte* at) {
          return _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(at)),
                                    load<__m256i>(at + gap), 1);
        };
        const __m512i upper = join(row + piece * kPiece),
                      lower = join(row + 2 * gap + piece * kPiece);
        joined[piece][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0x88));
        joined[piece + 1][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0xdd));
      }
      continue;
    }
#endif
    BRAZEN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece)
      joined[piece][i] = join_pieces(row + piece * kPiece, gap);
  }
  BRAZEN_UNROLL
  for (int piece = 0; piece < kPieces; ++piece) transpose_pieces(joined[piece], words + 4 * piece);
}

template <int kPieces = kPiecesAtOnce>
BRAZEN_INLINE void transpose_all(const std::byte* row, int64_t stride, int64_t pieces, U32* words) {
#pragma GCC unroll 1
  for (; pieces >= kPieces; pieces -= kPieces, row += kPieces * kPiece, words += 4 * kPieces) {
    transpose<kPieces>(row, stride, words);
  }
  if constexpr (kPieces > 1) transpose_all<kPieces / 2>(row, stride, pieces, words);
}

BRAZEN_INLINE void prefetch_line(const RowLanes& lanes, int64_t offset) {
  const std::byte* line = lanes.first + offset;
  BRAZEN_UNROLL
  for (int lane = 0; lane < kLanes; ++lane, line += lanes.stride) __builtin_prefetch(line, 0, 2);
}

/// For rows that are too few, unevenly spaced, or so near the end that a piece would pass it.
[[gnu::noinline]] void read_words_from_copy(const RowLanes& lanes, int64_t offset, int64_t bytes,
                                            U32* words) {
  alignas(kCacheLine) std::byte copies[kLanes * kMaxRead];
  const int64_t stride = words_for(bytes) * 4;
  std::memset(copies, 0, kLanes * stride);
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    const int64_t row = lanes.ids != nullptr ? lanes.ids[lane] : lane;
    std::memcpy(copies + lane * stride, lanes.first + row * lanes.stride + offset, bytes);
  }
  read_words({copies, stride, nullptr, kLanes, stride}, 0, bytes, words);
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

auto* reader_of_scales(const PackedMatrix& w, bool shortens) {
  if (w.format->scales == quant::Scales::e8m0) return read_elements<1, e8m0_of>;
  if (w.format->scales == quant::Scales::e4m3) return read_elements<1, e4m3_of>;
  if (w.scale_dtype == bfloat16) return read_elements<2, bfloat16_of>;
  if (w.scale_dtype == float16) return read_elements<2, half_of>;
  return shortens ? read_elements<4, short_float32_of> : read_elements<4, float32_of>;
}

}  // namespace

void MatrixLanes::point_at(const PackedMatrix& w, int64_t first, int64_t count, int64_t spacing) {
  const auto lanes_of = [&](const ByteRows& array, int64_t length) -> RowLanes {
    // The bytes between the rows of a view belong to the same buffer.
    const int64_t after =
        array.stride * (array.stride > 0 ? w.rows - 1 - first - (kLanes - 1) * spacing : -first);
    return {array.data + first * array.stride, array.stride * spacing, nullptr, count,
            count == kLanes ? length + after : 0};
  };
  matrix = &w;
  first_row = first;
  row_spacing = spacing;
  const int64_t groups = w.columns >> __builtin_ctz(w.format->group_size);
  codes = lanes_of(w.codes, groups * w.format->block_bytes);
  scales = lanes_of(w.scales, groups * size_of(w.scale_dtype));
  biases = lanes_of(w.biases, groups * size_of(w.scale_dtype));
}

void MatrixLanes::point_at(const PackedMatrix& w, const int64_t* ids, int64_t count) {
  const auto lanes_of = [&](const ByteRows& array) {
    return RowLanes{array.data, array.stride, ids, count, 0};
  };
  matrix = &w;
  codes = lanes_of(w.codes);
  scales = lanes_of(w.scales);
  biases = lanes_of(w.biases);
}

void MatrixLanes::prefetch_start() const {
  for (const RowLanes* array : {&scales, &biases, &codes}) {
    if (array->first == nullptr) continue;
    if (array->one_stream) {
      // The rows of a view of scales may be any distance apart.
      prefetch_one_stream(array->first, least(array->stride, codes.stride));
    } else {
      for (int64_t at = 0; at < array->ahead; at += kCacheLine) prefetch_line(*array, at);
    }
  }
}

void MatrixLanes::store(F32 numbers, const FloatRows& out, int64_t token) const {
  visit_floats(out.rows[token], out.dtype, [&]<class T>(T* row) {
    T narrowed[kLanes];
    narrow(narrowed, numbers);
    for (int64_t lane = 0; lane < codes.count; ++lane)
      row[first_row + lane * row_spacing] = narrowed[lane];
  });
}

void read_words(const RowLanes& lanes, int64_t offset, int64_t bytes, U32* words) {
  const int64_t pieces = static_cast<uint64_t>(bytes + kPiece - 1) / kPiece;
  if (offset + pieces * kPiece > lanes.readable) [[unlikely]] {
    return read_words_from_copy(lanes, offset, bytes, words);
  }
  if (lanes.ahead != 0 && lanes.one_stream) {
    prefetch_one_stream(lanes.first + lanes.ahead + offset * kLanes, bytes);
  } else if (lanes.ahead != 0) {
    // Reads need not be whole lines, so each line is prefetched by the read that reaches its start.
    int64_t line = (offset + kCacheLine - 1) & -kCacheLine;
    for (; line < offset + bytes; line += kCacheLine) prefetch_line(lanes, line + lanes.ahead);
  }
  transpose_all(lanes.first + offset, lanes.stride, pieces, words);
}

void read_scales(const MatrixLanes& lanes, int64_t first, int64_t count, F32* scales, F32* biases) {
  const PackedMatrix& w = *lanes.matrix;
  const int shift = __builtin_ctz(w.format->group_size);
  reader_of_scales(w, lanes.shortens_scales)(lanes.scales, first >> shift, count >> shift, scales);
  if (w.format->has_biases())
    reader_of_scales(w, false)(lanes.biases, first >> shift, count >> shift, biases);
}

void transpose_square(F32* vectors) {
  U32 words[kLanes];
  transpose<kPiecesAtOnce>(reinterpret_cast<const std::byte*>(vectors), sizeof(F32), words);
  for (int i = 0; i < kLanes; ++i) vectors[i] = as<F32>(words[i]);
}

}  // namespace brazen::cpu::BRAZEN_ISA
