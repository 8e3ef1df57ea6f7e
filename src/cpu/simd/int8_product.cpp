// Products of packed weights with activations that are rounded to int8.

#include <utility>

#include "cpu/simd/format_kernels.h"
#include "cpu/simd/int8_steps.h"
#include "cpu/simd/quantized_parts.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

// Arranged activations are Int8Steps: a span of each token in turn, then the next span of each.
constexpr int64_t span_bytes(int step) {
  return kSpan / step * (step + static_cast<int64_t>(sizeof(Int8Step<16>)) - 16);
}

int64_t token_bytes(const PackedMatrix& w) {
  return (w.columns + kSpan - 1) / kSpan * span_bytes(product_kernels(*w.format).coding.step);
}

/// Puts bytes in a decoder's order.
class Reorderer {
 public:
  explicit Reorderer(const uint8_t (&order)[kOrderLength]) {
    for (int i = 0; i < kSize; ++i) {
      const int wanted = order[i % kOrderLength];
      const bool near = wanted / 16 == i % kOrderLength / 16;
      from_same_[i] = kLanes == 4 ? wanted : near ? wanted % 16 : 128;
      from_other_[i] = near ? 128 : wanted % 16;
    }
  }

  /// `count` is rounded up to a whole number of vectors.
  BRAZEN_INLINE void apply(int8_t* bytes, int64_t count) const {
    for (; count > 0; count -= kSize, bytes += kSize) {
#if BRAZEN_LANES > 4
      const auto same = load<U32>(bytes);
#if BRAZEN_LANES == 16
      const U32 other =
          __builtin_shufflevector(same, same, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11);
#else
      const U32 other = __builtin_shufflevector(same, same, 4, 5, 6, 7, 0, 1, 2, 3);
#endif
      store(bytes, shuffle_bytes(same, load<U32>(from_same_)) |
                       shuffle_bytes(other, load<U32>(from_other_)));
#else
      int8_t before[kSize];
      std::memcpy(before, bytes, kSize);
      for (int i = 0; i < kSize; ++i) bytes[i] = before[from_same_[i]];
#endif
    }
  }

 private:
  static constexpr int kSize = kLanes == 16 ? 64 : kOrderLength;
  // A byte shuffle stays within 16 bytes, so it takes one from those and one from their neighbours.
  uint8_t from_same_[kSize], from_other_[kSize];
};

/// Lane i of the result combines all the lanes of vector i. Overwrites the vectors.
template <class Combine>
BRAZEN_INLINE I32 fold_each(I32 (&vectors)[kLanes], Combine combine) {
  constexpr int kRounds = std::countr_zero(unsigned{kLanes});
  const auto join = [&]<int... kLane>(I32 a, I32 b, std::integer_sequence<int, kLane...>) {
    return combine(__builtin_shufflevector(a, b, (2 * kLane)...),
                   __builtin_shufflevector(a, b, (2 * kLane + 1)...));
  };
  BRAZEN_UNROLL
  for (int round = 1; round <= kRounds; ++round) {
    BRAZEN_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      if (i == kLanes >> round) break;
      vectors[i] =
          join(vectors[2 * i], vectors[2 * i + 1], std::make_integer_sequence<int, kLanes>());
    }
  }
  return vectors[0];
}

/// Stores the low byte of each lane.
BRAZEN_INLINE void store_bytes(int8_t* destination, I32 values) {
#if BRAZEN_LANES == 8
  const auto wide = as<__m256i>(values);
  const __m128i pairs =
      _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  store(destination, _mm_cvtsi128_si64(_mm_packs_epi16(pairs, pairs)));
#else
  store(destination, __builtin_convertvector(values, Vec<int8_t>));
#endif
}

/// Up to kLanes steps of one token, rounded. There is a lane for each step.
template <int kStep>
struct RoundedSteps {
  static constexpr int kVectors = kStep / kLanes;

  RoundedSteps(const float* values, int64_t steps) {
    const auto larger = [](I32 a, I32 b) { return a > b ? a : b; };
    I32 partial[kLanes];
    for (int64_t step = steps; step < kLanes; ++step) partial[step] = I32{};
    for (int64_t step = 0; step < steps; ++step) {
      // As integers, magnitudes keep their order, and infinity and NaN come out on top.
      partial[step] = as<I32>(abs(load<F32>(values + step * kStep)));
      for (int i = kLanes; i < kStep; i += kLanes) {
        partial[step] = larger(partial[step], as<I32>(abs(load<F32>(values + step * kStep + i))));
      }
    }
    const I32 largest = fold_each(partial, larger);
    // The floor keeps the scale and its inverse normal, even for a step of zeros.
    const F32 range = max(as<F32>(largest), splat(0x1p-119F));
    const F32 inverses = 127.0F / range;
    scales = largest >= 0x7f800000 ? splat(__builtin_nanf("")) : range / 127.0F;

    for (int64_t step = 0; step < steps; ++step) {
      I32 sum{};
      for (int64_t i = step * kStep; i < (step + 1) * kStep; i += kLanes) {
        const F32 shifted = fma(load<F32>(values + i), splat(inverses[step]), splat(kOrigin));
        const auto rounded = as<I32>(as<U32>(shifted) - as<uint32_t>(kOrigin));
        store_bytes(codes + i, rounded);
        sum = add(sum, rounded);
      }
      partial[step] = sum;
    }
    sums = fold_each(partial, add);
  }

  /// Wraps, as the sums of a step that is not finite may.
  static constexpr auto add = [](I32 a, I32 b) { return as<I32>(as<U32>(a) + as<U32>(b)); };

  alignas(kCacheLine) int8_t codes[kLanes * kStep];
  F32 scales;
  I32 sums;
};

template <int kStep>
void arrange_steps(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
                   std::byte* arranged) {
  const FormatKernels& kernels = product_kernels(*w.format);
  const Coding& coding = kernels.coding;
  const Reorderer reorderer(kernels.order);
  const uint32_t zero = coding.zero - (coding.largest > 128 ? QuadDot<255>::kCentre : 0);
  constexpr int64_t kSpanSteps = kSpan / kStep;
  for (int64_t token = first; token < last; ++token) {
    for (int64_t column = 0; column < w.columns; column += kLanes * kStep) {
      const int64_t steps = least(kLanes, (w.columns - column) / kStep);
      alignas(kCacheLine) float values[kLanes * kStep];
      read_floats(x, token, column, steps * kStep, values);
      RoundedSteps<kStep> rounded(values, steps);
      if (coding.stream_bits != 8) reorderer.apply(rounded.codes, steps * kStep);
      const U32 starts = as<uint32_t>(kOrigin) - zero * as<U32>(rounded.sums);
      const F32 sums = to_float(as<U32>(rounded.sums)) * rounded.scales;
      for (int64_t i = 0; i < steps; ++i) {
        const uint64_t step = column / kStep + i;
        auto& out = reinterpret_cast<Int8Step<kStep>*>(
            arranged)[(step / kSpanSteps * x.count + token) * kSpanSteps + step % kSpanSteps];
        std::memcpy(out.codes, rounded.codes + i * kStep, kStep);
        out.start = starts[i];
        out.scale = rounded.scales[i];
        out.sum = sums[i];
      }
    }
  }
}

void arrange(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
             std::byte* arranged) {
  const int step = product_kernels(*w.format).coding.step;
  (step == 16   ? arrange_steps<16>
   : step == 32 ? arrange_steps<32>
                : arrange_steps<64>)(w, x, first, last, arranged);
}

// A tile's sums fill the registers, less what its codes and activations need.
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int kTileTokens = kLanes == 16 ? 6 : 4;
constexpr int kPanelVectors = kPanelRows / kLanes;

/// Lines to prefetch, a few in each step, so that memory works while the arithmetic does.
struct Prefetcher {
  const std::byte* next;
  int64_t lines_per_step;

  BRAZEN_INLINE void step() {
    for (int64_t i = 0; i < lines_per_step; ++i, next += kCacheLine) __builtin_prefetch(next, 0, 2);
  }
};

/// Adds one span of kTileVectors vectors of rows by kTokens tokens to `totals`.
template <int kStep, int kLargest, bool kBiased, int kTokens>
void multiply_tile(const Unpacked* __restrict panel, int64_t steps,
                   const std::byte* __restrict arranged, F32 (*__restrict totals)[kPanelVectors],
                   int first_vector, Prefetcher& __restrict prefetcher) {
  using Dot = QuadDot<kLargest>;
  constexpr int kQuads = kStep / 4;
  constexpr int kRun = least(Dot::kRun, kQuads);
  const auto* x = reinterpret_cast<const Int8Step<kStep>(*)[kSpan / kStep]>(arranged);
  const auto for_each_sum = [](const auto& body) __attribute__((always_inline)) {
    BRAZEN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      BRAZEN_UNROLL
      for (int v = 0; v < kTileVectors; ++v) body(token, v);
    }
  };
  panel += first_vector;
#pragma GCC unroll 1
  for (int64_t step = 0; step < steps; ++step) {
    prefetcher.step();
    __builtin_prefetch(arranged + kTokens * span_bytes(kStep));
    U32 sums[kTokens][kTileVectors];
    for_each_sum([&](int token, int v) { sums[token][v] = broadcast_word(&x[token][step].start); });
    BRAZEN_UNROLL
    for (int run = 0; run < kQuads; run += kRun) {
      U32 parts[kTokens][kTileVectors];
      for_each_sum(
          [&](int token, int v) { parts[token][v] = Dot::kDirect ? sums[token][v] : U32{}; });
      BRAZEN_UNROLL
      for (int q = run; q < run + kRun; ++q) {
        for_each_sum([&](int token, int v) {
          parts[token][v] = Dot::add(parts[token][v], panel[v].quads[step * kQuads + q],
                                     broadcast_word(x[token][step].codes + 4 * q));
        });
      }
      for_each_sum([&](int token, int v) {
        sums[token][v] =
            Dot::kDirect ? parts[token][v] : Dot::flush(sums[token][v], parts[token][v]);
      });
    }
    BRAZEN_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      BRAZEN_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        F32& total = totals[token][first_vector + v];
        total = add_step<kBiased>(total, sums[token][v], panel[v].factors[step], x[token][step]);
      }
    }
    // The totals stay in memory: there are no registers left for them.
    asm volatile("" ::: "memory");
  }
}

using Tile = decltype(&multiply_tile<16, 255, false, 1>);

template <int kStep, int kLargest, bool kBiased>
Tile tile_of(int64_t tokens) {
  Tile tile = nullptr;
  visit_count<kTileTokens>(
      tokens, [&]<int kTokens>() { tile = multiply_tile<kStep, kLargest, kBiased, kTokens>; });
  return tile;
}

/// The tile for the narrowest class of codes that holds the coding's.
template <int kStep, bool kBiased>
Tile tile_for(int largest, int64_t tokens) {
  if constexpr (!QuadDot<255>::kDirect) {
    if constexpr (kStep > 16) {
      if (largest <= 15) return tile_of<kStep, 15, kBiased>(tokens);
    }
    if (largest <= 31) return tile_of<kStep, 31, kBiased>(tokens);
    if (largest <= 63) return tile_of<kStep, 63, kBiased>(tokens);
  }
  return tile_of<kStep, 255, kBiased>(tokens);
}

Tile tile_of(const Coding& coding, int64_t tokens) {
  if (coding.step == 64) return tile_for<64, true>(coding.largest, tokens);
  const auto choose = coding.step == 32
                          ? (coding.biased ? tile_for<32, true> : tile_for<32, false>)
                          : (coding.biased ? tile_for<16, true> : tile_for<16, false>);
  return choose(coding.largest, tokens);
}

/// Rows [first, first + rows), at most kPanelRows of them, by every token.
void multiply_panel(const PackedMatrix& w, int64_t first, int64_t rows, bool more,
                    const std::byte* arranged, const FloatRows& out) {
  const FormatKernels& kernels = product_kernels(*w.format);
  const int step = kernels.coding.step;
  const int vectors = (rows + kTileVectors * kLanes - 1) / (kTileVectors * kLanes) * kTileVectors;
  MatrixLanes lanes[kPanelVectors];
  for (int v = 0; v < vectors; ++v) {
    const int64_t start = least(v * kLanes, rows - 1);
    lanes[v].point_at(w, first + start, least(kLanes, rows - start));
    lanes[v].shortens_scales = true;
  }
  F32 totals[kMaxTokens][kPanelVectors];
  std::memset(totals, 0, out.count * sizeof(totals[0]));

  // Tiles of nearly equal size, since one with few tokens cannot keep the multipliers busy.
  const int64_t tiles = (out.count + kTileTokens - 1) / kTileTokens;
  const int64_t small = out.count / tiles, larger_tiles = out.count % tiles;
  const Tile small_tile = tile_of(kernels.coding, small);
  const Tile larger_tile = tile_of(kernels.coding, least(small + 1, kTileTokens));
  const int64_t all_steps = tiles * (vectors / kTileVectors) * (w.columns / step);
  Prefetcher prefetcher{w.codes.data + (first + rows) * w.codes.stride, 0};
  if (more && out.count < 64)
    prefetcher.lines_per_step = (rows * w.codes.stride / kCacheLine + all_steps - 1) / all_steps;

  Unpacked panel[kPanelVectors];
  for (int64_t column = 0; column < w.columns; column += kSpan) {
    const int64_t count = least(kSpan, w.columns - column);
    const int64_t steps = count / step;
    for (int v = 0; v < vectors; ++v) kernels.unpack(lanes[v], column, count, panel[v]);
    for (int64_t tile = 0, token = 0; tile < tiles; ++tile) {
      const bool larger = tile < larger_tiles;
      for (int v = 0; v < vectors; v += kTileVectors) {
        (larger ? larger_tile : small_tile)(panel, steps, arranged, totals + token, v, prefetcher);
      }
      const int64_t tokens = larger ? small + 1 : small;
      token += tokens;
      arranged += tokens * span_bytes(step);
    }
  }
  for (int64_t token = 0; token < out.count; ++token)
    write_floats(out, token, first, rows, totals[token]);
}

void multiply(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
              const FloatRows& out) {
  if (out.count > 1) {
    for (int64_t row = first; row < last; row += kPanelRows) {
      multiply_panel(w, row, least(kPanelRows, last - row), row + kPanelRows < last, arranged, out);
    }
    return;
  }
  const auto dot = product_kernels(*w.format).dot;
  MatrixLanes lanes;
  lanes.shortens_scales = true;
  for (int64_t row = first; row < last; row += kLanes) {
    const int64_t rows = least(kLanes, last - row);
    lanes.point_at(w, row, rows);
    lanes.prefetch_as_read();
    const F32 products = dot(lanes, arranged);
    write_floats(out, 0, row, rows, &products);
  }
}

}  // namespace

ProductKernels int8_product() { return {token_bytes, arrange, multiply}; }

}  // namespace brazen::cpu::BRAZEN_ISA
