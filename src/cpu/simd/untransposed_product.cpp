// x @ w for a few tokens, as attention over a quantized cache needs for its values. The lanes are
// rows of w, so here they lie along the sum, and are added up once at the end.

#include "cpu/simd/quantized_parts.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// Vectors of rows that are summed in registers for each visit to the sums in memory.
constexpr int kVectors = kRegisters / 8;
constexpr int64_t kRows = kVectors * kLanes;

/// Adds kRows rows, each times its activation, to `sums`: kTokens for each of `count` codes.
template <bool kE4m3, int kTokens>
void add_rows(const Unpacked* __restrict w, const Coding& coding, int64_t count,
              const F32 (*__restrict x)[kVectors], F32* __restrict sums) {
  for (int64_t first = 0, step = 0; first < count; first += coding.step, ++step) {
    Factors factors[kVectors];
    for (int v = 0; v < kVectors; ++v) factors[v] = coding.with_zero_in_bias(w[v].factors[step]);
    for (int64_t i = first; i < first + coding.step; i += 4) {
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j, sums += kTokens) {
        F32 values[kVectors];
        for (int v = 0; v < kVectors; ++v) {
          const U32 quad = w[v].quads[i >> 2];
          values[v] = kE4m3 ? e4m3_of(quad, j) * factors[v].scale
                            : fma(to_float(byte_of(quad, j)), factors[v].scale, factors[v].bias);
        }
        for (int token = 0; token < kTokens; ++token) {
          F32 sum = sums[token];
          for (int v = 0; v < kVectors; ++v) sum = fma(values[v], x[token][v], sum);
          sums[token] = sum;
        }
      }
    }
  }
}

}  // namespace

void multiply_untransposed(const PackedMatrix& w, int64_t first, int64_t count, const FloatRows& x,
                           const FloatRows& out) {
  const Unpacker& unpacker = unpacker_for_products(*w.format);
  F32 sums[kSpan * kFewTokens];
  std::memset(sums, 0, count * x.count * sizeof(F32));
  MatrixLanes lanes;
  Unpacked unpacked[kVectors];
  for (int64_t row = 0; row < w.rows; row += kRows) {
    const int64_t rows = least(kRows, w.rows - row);
    for (int64_t v = 0; v < kVectors; ++v) {
      // Lanes with no row read zeros, which are finite in every format.
      const int64_t lanes_left = rows > v * kLanes ? rows - v * kLanes : 0;
      lanes.point_at(w, least(row + v * kLanes, w.rows - 1), least(kLanes, lanes_left));
      lanes.prefetch_rows_on(kRows);
      unpacker.unpack(lanes, first, count, unpacked[v]);
    }
    F32 activations[kFewTokens][kVectors] = {};
    for (int64_t token = 0; token < x.count; ++token)
      read_floats(x, token, row, rows, reinterpret_cast<float*>(activations[token]));
    visit_count<kFewTokens>(x.count, [&]<int kTokens>() {
      const auto add = unpacker.coding.e4m3 ? add_rows<true, kTokens> : add_rows<false, kTokens>;
      add(unpacked, unpacker.coding, count, activations, sums);
    });
  }
  for (int64_t token = 0; token < x.count; ++token) {
    F32 results[kSpan / kLanes];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = unpacker.position(i);
      results[column / kLanes][column % kLanes] = sum_lanes(sums[i * x.count + token]);
    }
    write_floats(out, token, first, count, results);
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
