// Packed weights times a few tokens, in float32 throughout.

#include "cpu/simd/quant/kernel.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

// Packed activations are floats in the decoder's order: a chunk of each token in turn, then the
// next chunk of each.
int64_t token_bytes(const PackedMatrix& w) {
  return (w.columns + kChunk - 1) / kChunk * kChunk * static_cast<int64_t>(sizeof(float));
}

void pack(const MatmulJob& job, int64_t first, int64_t last) {
  const PackedMatrix& w = *job.w;
  const FloatRows& x = job.x;
  const Unpacker& unpacker = unpacker_for(*w.format);
  for (int64_t token = first; token < last; ++token) {
    for (int64_t column = 0; column < w.columns; column += kChunk) {
      const int64_t count = least(kChunk, w.columns - column);
      float* out = reinterpret_cast<float*>(job.packed) + column * x.count + token * kChunk;
      if (unpacker.coding.stream_bits == 8) {
        read_floats(x, token, column, count, out);
        continue;
      }
      float values[kChunk];
      read_floats(x, token, column, count, values);
      for (int64_t i = 0; i < count; ++i) out[i] = values[unpacker.position(i)];
    }
  }
}

constexpr int kTileTokens = kRegisters / 4;

/// What `finite_e4m3` leaves out of its values.
constexpr float kE4m3Factor = kPortable ? 1 : 256;

/// The E4M3 floats of a quad over kE4m3Factor, with any number in place of NaN.
BRAZEN_INLINE void finite_e4m3(U32 quad, F32 (&values)[4]) {
  for (int i = 0; kPortable && i < 4; ++i) values[i] = e4m3_of(quad, i);
  // A float16 has one more exponent bit, and the processor converts even a subnormal one quickly.
  BRAZEN_UNROLL
  for (uint32_t pair = 0; !kPortable && pair < 2; ++pair) {
    // In each 16 bytes: one byte of four rows, then their next byte, each atop a 16-bit word.
    const U32 slot = as<U32>(lane_numbers()) & 3U;
    const U32 source = (slot & 1U) * 8U + (slot >> 1) + 2 * pair;
    const U32 atop = shuffle_bytes(quad, source << 8 | (source + 4U) << 24 | 0x00800080U);
    const auto halves = as<Vec<uint64_t, kLanes / 2>>(as<U32>(as<Shorts>(atop) >> 1) & 0xbf80bf80U);
    float16_t sorted[2 * kLanes];
    store(sorted, shuffle<kLanes / 2>(halves, halves, [](int i) {
            return i % (kLanes / 4) * 2 + i / (kLanes / 4);
          }));
    // Converting from memory spares the shuffle unit.
    if (kLanes > 4) asm("" : "+m"(sorted));
    values[2 * pair] = widen(sorted);
    values[2 * pair + 1] = widen(sorted + kLanes);
  }
}

/// Adds one chunk of kLanes rows by kTokens tokens to `totals`.
template <Codes kCodes, int kTokens>
void multiply_tile(const Unpacked& w, const Coding& coding, int64_t count, const float* x,
                   F32* __restrict totals, Prefetcher& __restrict prefetcher, int64_t step_bytes) {
  constexpr bool kE4m3 = kCodes == Codes::e4m3, kNf4 = kCodes == Codes::nf4;
  // Two chains of additions for each token, or four where that would leave the adders waiting.
  constexpr int kChains = kTokens <= 2 ? 4 : 2;
  F32 sums[kTokens][kChains] = {};
  const auto flush = [&](F32 factor) __attribute__((always_inline)) {
    BRAZEN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      F32 sum = sums[token][0] + sums[token][1];
      if constexpr (kChains > 2) sum += sums[token][2] + sums[token][3];
      totals[token] = fma(sum, factor, totals[token]);
      for (F32& chain : sums[token]) chain = F32{};
    }
  };
  Bytes highest{};
  const ScaleBias* step = w.steps;
  for (int64_t first = 0; first < count; first += coding.step, ++step) {
    prefetcher.advance(step_bytes);
    const ScaleBias scale_bias = coding.with_zero_in_bias(*step);
#pragma GCC unroll 4
    for (int64_t i = 0; i < coding.step; i += 4) {
      const U32 quad = w.quads[(first + i) >> 2];
      F32 values[4];
      if constexpr (kE4m3) {
        finite_e4m3(quad, values);
        const auto negative = as<Bytes>(quad | in_every_byte(0x80));
        highest = highest > negative ? highest : negative;
      }
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (kNf4) values[j] = level_of<kCodes>(quad, j);
        if (kCodes == Codes::integers) values[j] = weight_of<kCodes>(quad, j, scale_bias);
        BRAZEN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
          F32& sum = sums[token][j % kChains];
          sum = fma(values[j], splat(x[token * kChunk + first + i + j]), sum);
        }
      }
    }
    if (kE4m3) flush(scale_bias.scale * kE4m3Factor);
    if (kNf4) flush(scale_bias.scale);
  }
  if constexpr (kE4m3) {
    // A row with the code for NaN anywhere in it gives NaN.
    const auto nans = as<U32>(as<U32>(highest == 0xff) != 0U);
    for (int token = 0; token < kTokens; ++token)
      totals[token] = as<F32>(as<U32>(totals[token]) | nans);
  } else if constexpr (!kNf4) {
    flush(splat(1));
  }
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  const PackedMatrix& w = *job.w;
  const int64_t tokens = job.x.count;
  const Unpacker& unpacker = unpacker_for(*w.format);
  const int64_t step_bytes =
      (w.format->block_bytes * unpacker.coding.step + w.format->group_size - 1) /
      w.format->group_size;
  Unpacked unpacked;
  F32 totals[kMaxTokens];
  RowGroup rows{&w};
  stream_rows(rows, first, last, job.one_stream, [&] {
    Prefetcher prefetcher = rows.codes.take_over_prefetching(kPrefetchDistance * 3 / 2);
    for (int64_t token = 0; token < tokens; ++token) totals[token] = F32{};
    for (int64_t column = 0; column < w.columns; column += kChunk) {
      const int64_t count = least(kChunk, w.columns - column);
      unpacker.unpack(rows, column, count, unpacked);
      for (int64_t token = 0; token < tokens; token += kTileTokens) {
        const float* x =
            reinterpret_cast<const float*>(job.packed) + column * tokens + token * kChunk;
        visit_count<1, kTileTokens>(tokens - token, [&]<int kTokens>() {
          const auto tile = visit_codes(unpacker.coding.codes, []<Codes kCodes>() {
            return &multiply_tile<kCodes, kTokens>;
          });
          tile(unpacked, unpacker.coding, count, x, totals + token, prefetcher,
               token == 0 ? step_bytes : 0);
        });
      }
    }
    for (int64_t token = 0; token < tokens; ++token)
      finish(job.epilogue, token, rows.first_row, rows.codes.count, rows.row_spacing,
             totals + token);
  });
}

// The transposed gemv, x @ w, which attention over a quantized cache needs for its values. The
// lanes are rows of w, so here they lie along the sum, and are added up once at the end.

/// Vectors of rows that are summed in registers for each visit to the sums in memory.
constexpr int kVectors = kRegisters / 8;
constexpr int64_t kRows = kVectors * kLanes;

/// Adds kRows rows, each times its activation, to `sums`: kTokens for each of `count` codes.
template <Codes kCodes, int kTokens>
void add_rows(const Unpacked* __restrict w, const Coding& coding, int64_t count,
              const F32 (*__restrict x)[kVectors], F32* __restrict sums) {
  for (int64_t first = 0, step = 0; first < count; first += coding.step, ++step) {
    ScaleBias steps[kVectors];
    for (int v = 0; v < kVectors; ++v) steps[v] = coding.with_zero_in_bias(w[v].steps[step]);
    for (int64_t i = first; i < first + coding.step; i += 4) {
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j, sums += kTokens) {
        F32 values[kVectors];
        for (int v = 0; v < kVectors; ++v)
          values[v] = weight_of<kCodes>(w[v].quads[i >> 2], j, steps[v]);
        for (int token = 0; token < kTokens; ++token) {
          F32 sum = sums[token];
          for (int v = 0; v < kVectors; ++v) sum = fma(values[v], x[token][v], sum);
          sums[token] = sum;
        }
      }
    }
  }
}

void multiply_transposed(const MatmulJob& job, int64_t first, int64_t last) {
  const PackedMatrix& w = *job.w;
  const FloatRows& x = job.x;
  const int64_t count = last - first;
  const Unpacker& unpacker = unpacker_for(*w.format);
  F32 sums[kChunk * kFewTokens];
  std::memset(sums, 0, count * x.count * sizeof(F32));
  RowGroup group{&w};
  Unpacked unpacked[kVectors];
  for (int64_t row = 0; row < w.rows; row += kRows) {
    const int64_t rows = least(kRows, w.rows - row);
    for (int64_t v = 0; v < kVectors; ++v) {
      // Lanes with no row read zeros, which are finite in every format.
      const int64_t lanes_left = rows > v * kLanes ? rows - v * kLanes : 0;
      group.point_at(least(row + v * kLanes, w.rows - 1), least(kLanes, lanes_left));
      group.prefetch_rows_on(kRows);
      unpacker.unpack(group, first, count, unpacked[v]);
    }
    F32 activations[kFewTokens][kVectors] = {};
    for (int64_t token = 0; token < x.count; ++token)
      read_floats(x, token, row, rows, reinterpret_cast<float*>(activations[token]));
    visit_count<1, kFewTokens>(x.count, [&]<int kTokens>() {
      const auto add = visit_codes(unpacker.coding.codes,
                                   []<Codes kCodes>() { return &add_rows<kCodes, kTokens>; });
      add(unpacked, unpacker.coding, count, activations, sums);
    });
  }
  for (int64_t token = 0; token < x.count; ++token) {
    F32 results[kChunk / kLanes];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = unpacker.position(i);
      results[column / kLanes][column % kLanes] = sum_lanes(sums[i * x.count + token]);
    }
    finish(job.epilogue, token, first, count, 1, results);
  }
}

bool supports(const PackedMatrix& /*w*/, int64_t /*tokens*/) { return true; }

}  // namespace

constinit const MatmulKernel float_gemv{supports, token_bytes, pack, multiply};
constinit const MatmulKernel float_gemv_transposed{supports, nullptr, nullptr, multiply_transposed};

}  // namespace brazen::cpu::BRAZEN_ISA
