#include "cpu/simd/formats/row_group.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// The segments of a row that are taken together. Rows a multiple of 4 KB apart evict each other
/// from the first-level cache, so a line should be visited as few times as the registers allow.
constexpr int kSegmentsAtOnce = kLanes / 4;

/// Within each segment, takes kWords words from each vector in turn, starting at word kFirst.
template <int kWords, int kFirst>
BRAZEN_INLINE U32 zip(U32 a, U32 b) {
  return shuffle(a, b, [](int i) {
    return i / kWords % 2 * kLanes + i / 4 * 4 + kFirst + (kWords == 1 ? i % 4 / 2 : i % 2);
  });
}

/// Transposes the 4 by 4 words in each segment of four vectors.
BRAZEN_INLINE void transpose_segments(const U32 (&in)[4], U32* out) {
  const U32 mixed[4] = {zip<1, 0>(in[0], in[1]), zip<1, 0>(in[2], in[3]), zip<1, 2>(in[0], in[1]),
                        zip<1, 2>(in[2], in[3])};
  for (int i = 0; i < 4; i += 2) {
    out[i] = zip<2, 0>(mixed[i], mixed[i + 1]);
    out[i + 1] = zip<2, 2>(mixed[i], mixed[i + 1]);
  }
}

template <int kSegments>
BRAZEN_INLINE void transpose(const std::byte* row, int64_t stride, U32* words) {
  const int64_t gap = 4 * stride;
  U32 joined[kSegments][4];
  BRAZEN_UNROLL
  for (int i = 0; i < 4; ++i, row += stride) {
    // Otherwise the compiler keeps a pointer for each row, most of them on the stack.
    asm("" : "+r"(row));
#if BRAZEN_LANES == 16
    if constexpr (kSegments > 1) {
      // Two segments at a time take half the loads and fewer merges.
      BRAZEN_UNROLL
      for (int segment = 0; segment < kSegments; segment += 2) {
        const auto join = [gap](const std::byte* at) {
          return _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(at)),
                                    load<__m256i>(at + gap), 1);
        };
        const __m512i upper = join(row + segment * kSegment),
                      lower = join(row + 2 * gap + segment * kSegment);
        joined[segment][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0x88));
        joined[segment + 1][i] = as<U32>(_mm512_shuffle_i32x4(upper, lower, 0xdd));
      }
      continue;
    }
#endif
    BRAZEN_UNROLL
    for (int segment = 0; segment < kSegments; ++segment)
      joined[segment][i] = load_segments(row + segment * kSegment, gap);
  }
  BRAZEN_UNROLL
  for (int segment = 0; segment < kSegments; ++segment)
    transpose_segments(joined[segment], words + 4 * segment);
}

template <int kSegments = kSegmentsAtOnce>
BRAZEN_INLINE void transpose_all(const std::byte* row, int64_t stride, int64_t segments,
                                 U32* words) {
#pragma GCC unroll 1
  for (; segments >= kSegments;
       segments -= kSegments, row += kSegments * kSegment, words += 4 * kSegments) {
    transpose<kSegments>(row, stride, words);
  }
  if constexpr (kSegments > 1) transpose_all<kSegments / 2>(row, stride, segments, words);
}

BRAZEN_INLINE void prefetch_line(const ByteLanes& lanes, int64_t offset) {
  const std::byte* line = lanes.first + offset;
  BRAZEN_UNROLL
  for (int lane = 0; lane < kLanes; ++lane, line += lanes.stride) __builtin_prefetch(line, 0, kL2);
}

/// For rows that are too few, unevenly spaced, or so near the end that a segment would pass it.
[[gnu::noinline]] void interleave_copy(const ByteLanes& lanes, int64_t offset, int64_t bytes,
                                       U32* words) {
  alignas(kCacheLine) std::byte copies[kLanes * kMaxRead];
  const int64_t stride = words_for(bytes) * 4;
  std::memset(copies, 0, kLanes * stride);
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    const int64_t row = lanes.ids != nullptr ? lanes.ids[lane] : lane;
    std::memcpy(copies + lane * stride, lanes.first + row * lanes.stride + offset, bytes);
  }
  ByteLanes{copies, stride, nullptr, kLanes, stride}.interleave(0, bytes, words);
}

/// Element `index` of those in a word, for each kind of scale.
BRAZEN_INLINE F32 float32_of(U32 word, int /*index*/) { return as<F32>(word); }
BRAZEN_INLINE F32 short_float32_of(U32 word, int /*index*/) { return as<F32>(word & ~3U); }
BRAZEN_INLINE F32 bfloat16_of(U32 word, int index) {
  return as<F32>(index == 0 ? word << 16 : word & 0xffff0000U);
}

template <int kSize, F32 (*kElement)(U32, int)>
void read_elements(const ByteLanes& lanes, int64_t first, int64_t count, F32* floats) {
  U32 words[words_for(kMaxRead)];
  lanes.interleave(first * kSize, count * kSize, words);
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

void RowGroup::point_at(int64_t first, int64_t count, int64_t spacing) {
  const PackedMatrix& w = *matrix;
  const auto lanes_of = [&](const ByteRows& array, int64_t length) -> ByteLanes {
    // The bytes between the rows of a view belong to the same buffer.
    const int64_t later = w.rows + w.rows_after - 1 - first - (kLanes - 1) * spacing;
    const int64_t after = array.stride * (array.stride > 0 ? later : -first);
    return {array.data + first * array.stride, array.stride * spacing, nullptr, count,
            count == kLanes ? length + after : 0};
  };
  first_row = first;
  row_spacing = spacing;
  const int64_t groups = w.columns >> __builtin_ctz(w.format->group_size);
  codes = lanes_of(w.codes, groups * w.format->block_bytes);
  scales = lanes_of(w.scales, groups * size_of(w.scale_dtype));
  biases = lanes_of(w.biases, groups * size_of(w.scale_dtype));
}

void RowGroup::point_at(const int64_t* ids, int64_t count) {
  codes = {matrix->codes.data, matrix->codes.stride, ids, count, 0};
  scales = {matrix->scales.data, matrix->scales.stride, ids, count, 0};
  biases = {matrix->biases.data, matrix->biases.stride, ids, count, 0};
}

void RowGroup::prefetch_start() const {
  for (const ByteLanes* array : {&scales, &biases, &codes}) {
    if (array->first == nullptr) continue;
    if (array->one_stream) {
      // The rows of a view of scales may be any distance apart.
      const int64_t rows = codes.ahead != 0 ? codes.ahead / codes.stride : kLanes;
      prefetch_bytes<kL1>(array->first, least(array->stride, codes.stride) * rows);
    } else {
      for (int64_t at = 0; at < array->ahead; at += kCacheLine) prefetch_line(*array, at);
    }
  }
}

void ByteLanes::interleave(int64_t offset, int64_t bytes, U32* words) const {
  const int64_t segments = static_cast<uint64_t>(bytes + kSegment - 1) / kSegment;
  if (offset + segments * kSegment > readable) [[unlikely]] {
    return interleave_copy(*this, offset, bytes, words);
  }
  if (ahead != 0 && one_stream) {
    prefetch_bytes<kL1>(first + ahead + offset * kLanes, bytes * kLanes);
  } else if (ahead != 0) {
    // Reads need not be whole lines, so each line is prefetched by the read that reaches its start.
    int64_t line = (offset + kCacheLine - 1) & -kCacheLine;
    for (; line < offset + bytes; line += kCacheLine) prefetch_line(*this, line + ahead);
  }
  transpose_all(first + offset, stride, segments, words);
}

void RowGroup::read_scales(int64_t first, int64_t count, F32* scales_out, F32* biases_out) const {
  const int shift = __builtin_ctz(matrix->format->group_size);
  reader_of_scales(*matrix, shortens_scales)(scales, first >> shift, count >> shift, scales_out);
  if (matrix->format->has_biases())
    reader_of_scales(*matrix, false)(biases, first >> shift, count >> shift, biases_out);
}

}  // namespace brazen::cpu::BRAZEN_ISA
