#pragma once

// A warp's product of 16 rows and 256 columns of weights in any format with up to four tokens.
// Lanes 4g to 4g + 3 each decode two whole chunks of rows g and g + 8.

#include "cuda/kernels/ptx/mma.cuh"
#include "cuda/kernels/quant/gemv/sums.cuh"

namespace brazen::cuda {

/// On the float units, x stays in shared memory. For the tensor cores it moves on to registers.
///
/// An `mma` sums over the four lanes of a row, but their chunks have different scales. So each lane
/// gets two of the eight columns to itself, one for each of two tokens, and the other lanes' part
/// of those columns is zero. The sums then come out in the lane that has their scale.
template <class D, class T, GemvLayout kLayout>
class ChunkProduct {
  static constexpr int kTokens = kLayout.tokens, kPairs = kLayout.lane_sums();
  static constexpr bool kIsSimt = kLayout.product == WarpProduct::chunk_simt;
  static constexpr int kPitch = kLayout.x_pitch() / sizeof(T), kSteps = kChunk / 4 / D::kScales;

 public:
  /// Whether there are registers for the next pass's x.
  static constexpr bool kLoadsAhead = kTokens <= 2;

  ChunkProduct(uint8_t* memory, unsigned warp, int columns)
      : x_(reinterpret_cast<T*>(memory + kLayout.x_at() + warp * kLayout.warp_x_bytes())),
        columns_(columns) {}

  /// Starts to load the 256 columns that `take_x` will take, eight in each lane.
  void load_x(const auto& prologue, int column) {
#pragma unroll
    for (int token = 0; token < kTokens; ++token)
      next_[token] = prologue.template load<8>(token, min(column + 8 * lane(), columns_ - 8));
  }

  void take_x(const auto& prologue, int column) {
    last_chunk_ = (columns_ - column - 1) / kChunk;
    column += 8 * lane();
    memset(words_, 0, sizeof(words_));
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      __syncwarp();
      store_pack(x_of(token, lane() / 4) + lane() % 4 * 8,
                 column < columns_ ? prologue.finish(next_[token], token, column) : Pack<T, 8>{});
      __syncwarp();
      if (kIsSimt || lane() / 4 != lane() % 4 * 2 + token % 2) continue;
#pragma unroll
      for (int i = 0; i < 2; ++i) words_[i][token / 2] = x_of(token, own_chunk(i));
    }
    if constexpr (!kIsSimt && D::kHasBias) sum_x();
  }

  /// `row_at(r)` gives a row in shared memory, where anything may follow the matrix's last column.
  Pack<float, kPairs> multiply(auto row_at) const {
    float sums[2][kTokens] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // In an `mma`, a NaN would spread from there to the other lanes' columns.
      const unsigned chunk = D::Levels::kHasNan ? min(own_chunk(i), last_chunk_) : own_chunk(i);
      const DecodedChunk<D> w[] = {D::fetch(row_at(lane() / 4), chunk),
                                   D::fetch(row_at(lane() / 4 + 8), chunk)};
      const bool is_inside = D::kGroup == kWarpColumns || own_chunk(i) <= last_chunk_;
      if constexpr (kIsSimt) {
        if (is_inside) add_simt(sums, w, i);
      } else {
        add_mma(sums, w, i, is_inside);
      }
    }
    Pack<float, kPairs> own;
#pragma unroll
    for (int token = 0; token < kTokens; ++token)
      sums[0][token] = exchange_sums(sums[0][token], sums[1][token], 2);
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      own[i] = exchange_sums(sums[0][i], sums[0][(kPairs + i) % kTokens], 1);
    return own;
  }

 private:
  static int lane() { return threadIdx.x % kWarp; }
  static int own_chunk(int i) {
    return (threadIdx.x % 4 / D::kPartner * 2 | i) * D::kPartner | threadIdx.x % D::kPartner;
  }
  T* x_of(int token, int chunk) const {
    return x_ + ((kIsSimt ? token * kWarpColumns / kChunk : 0) + chunk) * kPitch;
  }

  void add_simt(float (&sums)[2][kTokens], const DecodedChunk<D> (&w)[2], int which) const {
    constexpr int kAtOnce = kVectorBytes / sizeof(T);
#pragma unroll
    for (int at = 0; at < kChunk; at += kAtOnce) {
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const auto x = load_pack<kAtOnce>(x_of(token, own_chunk(which)) + at);
#pragma unroll
        for (int i = 0; i < 2 * kAtOnce; ++i)
          sums[i % 2][token] += w[i % 2].value(D::slot(at + i / 2)) * widen(x[i / 2]);
      }
    }
  }

  /// Multiplies the x that meets one scale by the fragments that `a(row, pair)` gives.
  void dot(float (&dots)[kPairs][4], int which, int part, auto a) const {
#pragma unroll
    for (int i = 2 * part * kSteps; i < 2 * (part + 1) * kSteps; i += 2) {
      const uint32_t fragment[] = {a(0, i), a(1, i), a(0, i + 1), a(1, i + 1)};
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair)
        mma<T>(dots[pair], fragment, words_[which][pair][i], words_[which][pair][i + 1]);
    }
  }

  void sum_x() {
    memset(x_sums_, 0, sizeof(x_sums_));
#pragma unroll
    for (int i = 0; i < 2 * D::kScales; ++i)
      dot(x_sums_[i % 2][i / 2], i % 2, i / 2, [](int, int) { return constant_pair<T>(1); });
  }

  void add_mma(float (&sums)[2][kTokens], const DecodedChunk<D> (&w)[2], int which,
               bool is_inside) const {
#pragma unroll
    for (int part = 0; part < D::kScales; ++part) {
      float dots[kPairs][4] = {};
      dot(dots, which, part, [&](int row, int i) { return w[row].template level_pair<T>(i); });
#pragma unroll
      for (int i = 0; i < 2 * kTokens; ++i) {
        const int row = i % 2, token = i / 2;
        const auto [scale, bias] = w[row].scale_bias(part * kChunk / 2);
        float sum = sums[row][token];
        sum += scale * D::Levels::template kHalvesUnit<T> * dots[token / 2][2 * row + token % 2];
        if constexpr (D::kHasBias) sum += bias * x_sums_[which][part][token / 2][token % 2];
        if (is_inside) sums[row][token] = sum;
      }
    }
  }

  T* const x_;
  const int columns_;
  int last_chunk_;
  Pack<T, 8> next_[kTokens];
  Words<kChunk / 2, kVectorBytes> words_[2][kPairs];
  float x_sums_[2][D::kScales][kPairs][4];  ///< What a bias multiplies.
};

}  // namespace brazen::cuda
