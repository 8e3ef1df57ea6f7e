// One token of int8 activations times 4-bit codes whose steps fill whole pieces of 16 bytes. This
// is most of decoding. The codes are multiplied as they lie, and only their sums are transposed,
// which are a quarter as many. The integer sums are those of the other kernels.

#include "cpu/simd/int8_streaming.h"

namespace brazen::cpu::BRAZEN_ISA {

#if BRAZEN_LANES > 4
namespace {

using Step = Int8Step<32>;
/// A vector of codes holds a step for each of its pieces.
constexpr int kSteps = kLanes / 4;
constexpr uint32_t kNibbles = in_every_byte(15);

struct Halves {
  U32 first, second;
};

/// Lane i is lane `source(i)` of `a` and `b` together.
template <class Source>
BRAZEN_INLINE U32 select(U32 a, U32 b, Source /*source*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kLanes>());
}

/// A piece is one step, with neighbouring values in a byte.
struct AffineLayout {
  BRAZEN_INLINE static Halves codes(U32 bytes) { return {bytes & kNibbles, bytes >> 4 & kNibbles}; }
  BRAZEN_INLINE static Halves activations(U32 lower, U32 upper) {
    constexpr auto kEven = [](int i) { return i % 4 / 2 * kLanes + i / 4 * 4 + i % 2 * 2; };
    return {select(lower, upper, kEven),
            select(lower, upper, [](int i) { return decltype(kEven){}(i) + 1; })};
  }
};

/// Two pieces hold one step in their low nibbles, and the next in their high ones.
struct Q4KLayout {
  BRAZEN_INLINE static Halves codes(U32 bytes) {
    const U32 shifts = as<U32>(lane_numbers()) & 4U;
    const U32 swapped = select(bytes, bytes, [](int i) { return i ^ 4; });
    return {bytes >> shifts & kNibbles, swapped >> shifts & kNibbles};
  }
  BRAZEN_INLINE static Halves activations(U32 lower, U32 upper) {
    constexpr auto kInTurn = [](int i) { return i / 4 % 2 * kLanes + i; };
    return {select(lower, upper, kInTurn), select(upper, lower, kInTurn)};
  }
};

/// Each lane sums eight products.
BRAZEN_INLINE U32 dot(const Halves& codes, const Halves& x) {
#if BRAZEN_LANES == 16
  return add_quad_products(add_quad_products(U32{}, codes.first, x.first), codes.second, x.second);
#else
  const auto pairs = [](U32 a, U32 b) {
    return as<Pairs>(_mm256_maddubs_epi16(as<__m256i>(a), as<__m256i>(b)));
  };
  const Pairs sums = pairs(codes.first, x.first) + pairs(codes.second, x.second);
  return QuadDot<15>::flush(U32{}, as<U32>(sums));
#endif
}

/// In each piece, the sums of neighbouring lanes of `a`, and then of `b`. The lanes must fit in 16
/// bits, as 16 products of a nibble and an activation do.
BRAZEN_INLINE U32 add_neighbours(U32 a, U32 b) {
#if BRAZEN_LANES == 16
  const __m512i packed = _mm512_packs_epi32(as<__m512i>(a), as<__m512i>(b));
  return as<U32>(_mm512_madd_epi16(packed, as<__m512i>(Pairs{} + 1)));
#else
  const __m256i packed = _mm256_packs_epi32(as<__m256i>(a), as<__m256i>(b));
  return as<U32>(_mm256_madd_epi16(packed, as<__m256i>(Pairs{} + 1)));
#endif
}

/// The integer sums of the kSteps steps whose codes start `offset` bytes into each lane's row.
template <class Layout, bool kOneStream>
BRAZEN_INLINE void sum_steps(const RowLanes& rows, int64_t offset, const Step* steps,
                             U32 (&sums)[kSteps]) {
  const auto* bytes = reinterpret_cast<const std::byte*>(steps->codes);
  const Halves x = Layout::activations(join_pieces(bytes, sizeof(Step)),
                                       join_pieces(bytes + kPiece, sizeof(Step)));
  const int64_t ahead = rows.ahead + (-offset & (kCacheLine - 1));
  const int64_t stride = rows.stride;
  const std::byte* row = rows.first + offset;
  const std::byte* next = rows.first + rows.ahead + offset * kLanes;
  BRAZEN_UNROLL
  for (U32& of_four_rows : sums) {
    U32 dots[4];
    BRAZEN_UNROLL
    for (U32& of_row : dots) {
      // Otherwise the compiler keeps a pointer for each row, most of them on the stack.
      asm("" : "+r"(row));
      if constexpr (kOneStream) {
        __builtin_prefetch(next);
        next += sizeof(U32);
      } else {
        __builtin_prefetch(row + ahead, 0, 2);
      }
      of_row = dot(Layout::codes(load<U32>(row)), x);
      row += stride;
    }
    of_four_rows =
        add_neighbours(add_neighbours(dots[0], dots[1]), add_neighbours(dots[2], dots[3]));
  }
  // Piece s of each vector belongs to step s, so the pieces are transposed.
  BRAZEN_UNROLL
  for (int round = 1; round < kSteps; round *= 2) {
    U32 next[kSteps];
    BRAZEN_UNROLL
    for (int i = 0; i < kSteps; i += 2) {
      next[i / 2] = select(sums[i], sums[i + 1], [](int j) { return j / 4 * 4 + j; });
      next[(kSteps + i) / 2] =
          select(sums[i], sums[i + 1], [](int j) { return j / 4 * 4 + j + 4; });
    }
    BRAZEN_UNROLL
    for (int i = 0; i < kSteps; ++i) sums[i] = next[i];
  }
}

BRAZEN_INLINE F32 add(F32 total, U32 sums, const Factors& factors, const Step& x) {
  return add_step<true>(total, sums + broadcast_word(&x.start), factors, x);
}

template <bool kOneStream>
F32 sum_affine_rows(const MatrixLanes& lanes, const Step* x) {
  constexpr int64_t kSectionSteps = kSection / 32;
  const int64_t steps = lanes.matrix->columns / 32;
  const int shift = __builtin_ctz(lanes.matrix->format->group_size / 32);
  F32 scales[kSectionSteps], biases[kSectionSteps];
  F32 total{};
  for (int64_t first = 0; first < steps; first += kSectionSteps, x += kSectionSteps) {
    const int64_t count = least(kSectionSteps, steps - first);
    read_scales(lanes, first * 32, count * 32, scales, biases);
#pragma GCC unroll 1
    for (int64_t step = 0; step < count; step += kSteps) {
      U32 sums[kSteps];
      sum_steps<AffineLayout, kOneStream>(lanes.codes, (first + step) * kPiece, x + step, sums);
      BRAZEN_UNROLL
      for (int64_t i = 0; i < kSteps; ++i) {
        if (step + i == count) break;
        const int64_t group = (step + i) >> shift;
        total = add(total, sums[i], {scales[group], biases[group]}, x[step + i]);
      }
    }
  }
  return total;
}

template <bool kOneStream>
F32 sum_q4k_rows(const MatrixLanes& lanes, const Step* x) {
  constexpr int kCodes = offsetof(Q4K::Block, codes), kBlockSteps = Q4K::kLength / 32;
  const int64_t end = lanes.matrix->columns / Q4K::kLength * Q4K::kBytes;
  F32 total{};
  for (int64_t block = 0; block < end; block += Q4K::kBytes, x += kBlockSteps) {
    U32 header[words_for(kCodes)];
    read_words(lanes.codes, block, kCodes, header);
    BRAZEN_UNROLL
    for (int step = 0; step < kBlockSteps; step += kSteps) {
      U32 sums[kSteps];
      sum_steps<Q4KLayout, kOneStream>(lanes.codes, block + kCodes + step * kPiece, x + step, sums);
      BRAZEN_UNROLL
      for (int i = 0; i < kSteps; ++i)
        total = add(total, sums[i], Q4K::factors({header, 0}, step + i), x[step + i]);
    }
  }
  return total;
}

}  // namespace
#endif

bool sum_nibble_rows([[maybe_unused]] const MatrixLanes& lanes,
                     [[maybe_unused]] const std::byte* arranged, [[maybe_unused]] F32& total) {
#if BRAZEN_LANES > 4
  const quant::Format& format = *lanes.matrix->format;
  const int64_t columns = lanes.matrix->columns;
  const auto* x = reinterpret_cast<const Step*>(arranged);
  constexpr int64_t kBytes = sizeof(U32);
  // Whole vectors are read, so an affine row's last may reach into the next row.
  if (format.encoding == quant::Encoding::affine && format.bits == 4 &&
      (columns / 2 + kBytes - 1) / kBytes * kBytes <= lanes.codes.readable) {
    total = (lanes.codes.one_stream ? sum_affine_rows<true> : sum_affine_rows<false>)(lanes, x);
    return true;
  }
  if (format.encoding == quant::Encoding::q4_k && lanes.codes.count == kLanes) {
    total = (lanes.codes.one_stream ? sum_q4k_rows<true> : sum_q4k_rows<false>)(lanes, x);
    return true;
  }
#endif
  return false;
}

}  // namespace brazen::cpu::BRAZEN_ISA
