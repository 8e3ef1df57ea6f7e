// The two products of a few queries with a quantized cache. Unlike a layer's weights, its rows are
// short, so the lanes go along a row, and each code is decoded once for up to four queries.

#include "cpu/attention/attention_kernels.h"
#include "cpu/simd/base/rows.h"
#include "cpu/simd/fast/widen_bytes.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

constexpr int kQueries = 4;
/// Codes are decoded this many at a time, which is never more than a group.
constexpr int kStep = 2 * kLanes;

/// Some rows of codes, with their scales and biases as floats.
template <int kBits>
struct Block {
  Block(const PackedMatrix& w, int64_t first, int64_t count, int64_t rows_ahead)
      : codes(w.codes.data + first * w.codes.stride),
        stride(w.codes.stride),
        bytes_ahead(rows_ahead * stride),
        groups(w.columns / w.format->group_size),
        group_shift(__builtin_ctz(w.format->group_size)) {
    visit_float(w.scale_dtype, [&]<class T>() {
      const auto widen_all = [&](ByteRows from, float* to) {
        const std::byte* row = from.data + first * from.stride;
        prefetch_bytes(address(row, rows_ahead * from.stride), count * groups * sizeof(T));
        const bool adjoin = from.stride == groups * int64_t{sizeof(T)};
        for (int64_t i = 0; i < (adjoin ? 1 : count); ++i, row += from.stride, to += groups) {
          convert_row(reinterpret_cast<const T*>(row), to, groups * (adjoin ? count : 1));
        }
      };
      widen_all(w.scales, scales);
      widen_all(w.biases, biases);
    });
  }

  /// kStep values. With four bits they come as the even ones and the odd ones.
  BRAZEN_INLINE Pair<F32> decode(int64_t row, int64_t column) const {
    const std::byte* bytes = codes + row * stride + column / (8 / kBits);
    const int64_t group = row * groups + (column >> group_shift);
    const auto value = [&](F32 code) BRAZEN_INLINE_LAMBDA {
      return fma(code, splat(scales[group]), splat(biases[group]));
    };
    const U32 first = widen_bytes(bytes);
    if constexpr (kBits == 8) {
      return {value(to_float(first)), value(to_float(widen_bytes(bytes + kLanes)))};
    }
#if BRAZEN_LANES == 16
    // A vector holds all sixteen levels, and a lookup reads only four bits of its index.
    const F32 levels = value(to_float(as<U32>(lane_numbers())));
    return {_mm512_permutexvar_ps(native(first), levels),
            _mm512_permutexvar_ps(native(first >> 4), levels)};
#else
    return {value(to_float(first & 15U)), value(to_float(first >> 4))};
#endif
  }

  /// Fetches the same place in the next block.
  BRAZEN_INLINE void reading(int64_t row, int64_t column) const {
    prefetch(codes, bytes_ahead + row * stride + column / (8 / kBits));
  }

  const std::byte* codes;
  int64_t stride, bytes_ahead, groups;
  int group_shift;
  float scales[kPackedBlockRows * kMaxPackedWidth / 32],
      biases[kPackedBlockRows * kMaxPackedWidth / 32];
};

/// The dot products of kRows queries with a block's `count` rows.
template <int kRows, int kBits>
[[gnu::noinline]] void dot_block(const Block<kBits>& block, int64_t count, const float* a,
                                 int64_t a_stride, int64_t width, float* c, int64_t c_stride) {
  // As many as let `fold_each` finish a whole tile at once.
  constexpr int kKeys = kLanes / kQueries;
  for (int64_t key = 0; key < count; key += kKeys) {
    F32 sums[kLanes] = {};
    for (int64_t at = 0; at < width; at += kStep) {
      BRAZEN_UNROLL
      for (int j = 0; j < kKeys; ++j) {
        // The last row stands for any after it, whose scores fall in the padding.
        const int64_t row = least(key + j, count - 1);
        const Pair<F32> pair = block.decode(row, at);
        block.reading(row, at);
        BRAZEN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          F32& sum = sums[i * kKeys + j];
          sum = fma(load<F32>(a + i * a_stride + at), pair.first, sum);
          sum = fma(load<F32>(a + i * a_stride + at + kLanes), pair.second, sum);
        }
      }
    }
    float totals[kLanes];
    store(totals, fold_each(sums, kAdd));
    for (int i = 0; i < kRows; ++i) {
      std::memcpy(c + i * c_stride + key, totals + i * kKeys, kKeys * sizeof(float));
    }
  }
}

/// Adds kSteps steps of a block's `count` rows, times the weights of kRows queries, to their sums.
template <int kRows, int kSteps, int kBits>
[[gnu::noinline]] void sum_block(const Block<kBits>& block, int64_t count, const float* a,
                                 int64_t a_stride, int64_t column, float* c, int64_t c_stride) {
  Pair<F32> sums[kRows][kSteps] = {};
  for (int64_t row = 0; row < count; ++row) {
    block.reading(row, column);
    BRAZEN_UNROLL
    for (int j = 0; j < kSteps; ++j) {
      const Pair<F32> pair = block.decode(row, column + j * kStep);
      BRAZEN_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const F32 weight = splat(a[i * a_stride + row]);
        sums[i][j] = {fma(weight, pair.first, sums[i][j].first),
                      fma(weight, pair.second, sums[i][j].second)};
      }
    }
  }
  for_each_register<kRows, kSteps>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
    const Pair<F32> sum = kBits == 4 ? interleave(sums[i][j].first, sums[i][j].second) : sums[i][j];
    float* out = c + i * c_stride + column + j * kStep;
    store(out, load<F32>(out) + sum.first);
    store(out + kLanes, load<F32>(out + kLanes) + sum.second);
  });
}

/// Calls `body<rows>(block, query)` for each tile of queries.
template <class Body>
void for_each_tile(const PackedMatrix& w, int64_t first, int64_t keys, int64_t rows_ahead,
                   int64_t queries, Body body) {
  const auto run = [&]<int kBits>() {
    const Block<kBits> block(w, first, keys, rows_ahead);
    for (int64_t query = 0; query < queries; query += kQueries) {
      visit_count<1, kQueries>(queries - query,
                               [&]<int kRows>() { body.template operator()<kRows>(block, query); });
    }
  };
  w.format->bits == 4 ? run.template operator()<4>() : run.template operator()<8>();
}

void dots(const BlockProduct& p, const PackedMatrix& w, int64_t first, int64_t rows_ahead) {
  for_each_tile(w, first, p.columns, rows_ahead, p.rows,
                [&]<int kRows>(const auto& block, int64_t query) {
                  dot_block<kRows>(block, p.columns, p.a + query * p.a_row_stride, p.a_row_stride,
                                   p.depth, p.c + query * p.c_row_stride, p.c_row_stride);
                });
}

void sums(const BlockProduct& p, const PackedMatrix& w, int64_t first, int64_t rows_ahead) {
  // The sums take half of the registers.
  constexpr int kSteps = kRegisters / 16;
  for (int64_t i = 0; i < p.rows && !p.accumulate; ++i) {
    std::memset(p.c + i * p.c_row_stride, 0, p.columns * sizeof(float));
  }
  for_each_tile(
      w, first, p.depth, rows_ahead, p.rows, [&]<int kRows>(const auto& block, int64_t query) {
        for (int64_t at = 0; at < p.columns; at += kSteps * kStep) {
          visit_count<1, kSteps>((p.columns - at) / kStep, [&]<int kCount>() {
            sum_block<kRows, kCount>(block, p.depth, p.a + query * p.a_row_stride, p.a_row_stride,
                                     at, p.c + query * p.c_row_stride, p.c_row_stride);
          });
        }
      });
}

}  // namespace

constinit const PackedAttentionKernels packed_attention_kernels{dots, sums};

}  // namespace brazen::cpu::BRAZEN_ISA
