#pragma once

// A warp's product of 16 rows and 256 columns of 4-bit weights with up to 16 tokens. The tensor
// cores sum codes times x over each group that shares a scale, and the scales come after.

#include "cuda/kernels/quant/formats/fragment_loader.cuh"
#include "cuda/kernels/quant/gemv/sums.cuh"

namespace brazen::cuda {

/// A float in two parts for the tensor cores' TF32. The first is rounded to the nearest, so what
/// they cut off the second has no bias.
struct Tf32Parts {
  Tf32Parts() = default;
  explicit Tf32Parts(float value)
      : high((__float_as_uint(value) + 0x1000) & 0xffffe000U),
        low(__float_as_uint(value - __uint_as_float(high))) {}

  uint32_t high, low;
};

/// Lane 4g + t decodes the scales and biases of groups t and t + 4, in rows g and g + 8.
///
/// An `mma` has eight columns, of which a lane gets two. With fewer tokens than that, `kSpread`
/// groups share the columns in a round, and so the registers of x. Each group has sums of its own,
/// of which only its columns count. With two tokens, those are in the lane that has their scale:
///
///   column    0 1   2 3   4 5   6 7      a and b are tokens
///   group 0   a b   . .   . .   . .      -> lane 4g
///   group 1   . .   a b   . .   . .      -> lane 4g + 1, and so on
template <class D, class T, GemvLayout kLayout>
class FragmentProduct {
  static constexpr int kChunks = kWarpColumns / kChunk, kTokens = kLayout.tokens;
  static constexpr int kOctets = (kTokens + 7) / 8, kSpread = 8 * kOctets / kTokens;
  /// Only scales that lie apart are sure to serve more than a chunk. A group of 128 counts as two.
  static constexpr int kGroupChunks = D::kScaleBytes > 0 && D::kGroup > kChunk ? 2 : 1;
  static constexpr int kRoundChunks = kSpread * kGroupChunks, kRounds = kChunks / kRoundChunks;
  static constexpr int kOwnGroups = kChunks / kGroupChunks / 4;
  using Loader = FragmentLoader<D, T, kChunks>;
  using Piece = Pack<T, Loader::kPiece>;

 public:
  /// Sixteen tokens leave no registers for the next pass's x.
  static constexpr bool kLoadsAhead = kTokens < 16;

  explicit FragmentProduct(int columns) : last_column_(columns - kWarpColumns) {}

  /// Starts to load the 256 columns that `take_x` will take.
  void load_x(const auto& prologue, int column) {
    for_each_piece(column, [&](Piece& piece, int token, int at) {
      piece = prologue.template load<Loader::kPiece>(token, at);
    });
  }

  /// Arranges x as B fragments, and sums it over each group.
  void take_x(const auto& prologue, int column) {
    for_each_piece(column, [&](Piece& piece, int token, int at) {
      piece = prologue.finish(piece, token, at);
    });
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      // Row r gets the sums of round r.
      float totals[4] = {};
#pragma unroll
      for (int i = 0; i < 4 * kChunks / kSpread; i += 2) {
        const int round = i / (4 * kGroupChunks);
        const uint32_t ones = lane() / 4 == round ? constant_pair<T>(1) : 0;
        const auto values = bit_cast<Pack<uint32_t, 4>>(next_[octet][i / 4]);
#pragma unroll
        for (int j = i; j < i + 2; ++j) {
          x_[octet][j] = Loader::x_pair(values, j % 4);
          pin(x_[octet][j]);  // Or else the compiler arranges them again for every tile.
        }
        mma<T>(totals, {ones, 0, ones, 0}, x_[octet][i], x_[octet][i + 1]);
      }
#pragma unroll
      for (int own = 0; own < kOwnGroups; ++own) {
        const int group = 4 * own + lane() % 4;
        const int column = group % kSpread * kTokens + lane() / 4 % kTokens;
        const int holder = group / kSpread * 4 + column / 2;
        const float even = shuffle_from(totals[0], holder), odd = shuffle_from(totals[1], holder);
        x_sums_[own] = {even, odd};
        x_parts_[octet][own] = Tf32Parts(lane() / 4 >= kTokens ? 0 : column % 2 == 0 ? even : odd);
      }
    }
  }

  /// `row_at(r)` gives a row in shared memory.
  Pack<float, kTokens / 2> multiply(auto row_at) const {
    const Loader codes(row_at);
    // The biases, which also take off what the loader's magic number adds.
    float sums[kOctets][4] = {}, scales[kOwnGroups][2];
#pragma unroll
    for (int own = 0; own < kOwnGroups; ++own) {
      float biases[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const unsigned chunk = (4 * own | lane() % 4) * kGroupChunks;
        const auto [scale, bias] = D::fetch(row_at(lane() / 4 + 8 * row), chunk).scale_bias(0);
        scales[own][row] = scale * Loader::kUnit;
        biases[row] =
            fmaf(scale, -(Loader::kOffset + D::Levels::kZeroCode), D::kHasBias ? bias : 0);
      }
      add_biases(sums, biases, own);
    }
    // The codes, and then their scales.
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      constexpr int kSteps = 2 * kGroupChunks;
      float dots[kSpread][kOctets][4] = {};
#pragma unroll
      for (int i = 0; i < kSpread * kSteps; ++i) {
        const int step = round * kSpread * kSteps + i, at = 2 * (round * kSteps + i % kSteps);
        uint32_t a[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) a[j] = codes.pair(j % 2, step / 2, step % 2 * 2 + j / 2);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          mma<T>(dots[i / kSteps][octet], a, x_[octet][at], x_[octet][at + 1]);
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float scale = scales[round * kSpread / 4][row];
        if constexpr (kSpread < 4)
          scale = __shfl_sync(kAllLanes, scale, round * kSpread % 4 + lane() % 4 * kSpread / 4, 4);
#pragma unroll
        for (int i = 0; i < 2 * kOctets * kSpread; ++i) {
          const int group = i / 2 / kOctets, octet = i / 2 % kOctets, at = 2 * row + i % 2;
          if (lane() % 4 * kSpread / 4 == group) sums[octet][at] += scale * dots[group][octet][at];
        }
      }
    }
    // The groups that shared the columns.
    if constexpr (kSpread == 1) return bit_cast<Pack<float, kTokens / 2>>(sums);
    const float even = exchange_sums(sums[0][0], sums[0][2], 2);
    const float odd = exchange_sums(sums[0][1], sums[0][3], 2);
    if constexpr (kSpread == 2) return {even, odd};
    return {exchange_sums(even, odd, 1)};
  }

 private:
  static unsigned lane() { return threadIdx.x % kWarp; }

  /// Calls `visitor(piece, token, column)` for the lane's pieces of x.
  __forceinline__ void for_each_piece(int column, auto visitor) {
    constexpr int kPieces = 8 / Loader::kPiece;
    const int first = min(column, last_column_) + lane() / 4 / kTokens * kGroupChunks * kChunk +
                      lane() % 4 * Loader::kPiece;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
      for (int i = 0; i < kChunks / kSpread * kPieces; ++i) {
        const int own = i / kPieces, chunk = own / kGroupChunks * kRoundChunks + own % kGroupChunks;
        visitor(next_[octet][own][i % kPieces], 8 * octet + lane() / 4 % kTokens,
                first + chunk * kChunk + i % kPieces * 16);
      }
    }
  }

  /// With more than two tokens, this is a product of (16 x 4) by (4 x 8), to 20 bits or more.
  void add_biases(float (&sums)[kOctets][4], const float (&biases)[2], int own) const {
    if constexpr (kSpread == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[0][i] += biases[i / 2] * x_sums_[own][i % 2];
    } else {
      const Tf32Parts upper(biases[0]), lower(biases[1]);
      const uint32_t a[] = {upper.high, lower.high, upper.low, lower.low};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const Tf32Parts b = x_parts_[octet][own];
        mma<float>(sums[octet], a, b.high, b.low);
        mma<float>(sums[octet], a, b.low, b.high);
      }
    }
  }

  const int last_column_;
  Piece next_[kOctets][kChunks / kSpread][8 / Loader::kPiece];
  uint32_t x_[kOctets][4 * kChunks / kSpread];
  /// The sums of x over the lane's groups, which biases multiply: for two tokens, and for more.
  Pack<float, 2> x_sums_[kOwnGroups];
  Tf32Parts x_parts_[kOctets][kOwnGroups];
};

}  // namespace brazen::cuda
