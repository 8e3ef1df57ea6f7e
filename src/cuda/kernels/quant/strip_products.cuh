#pragma once

// A warp's products of 16 rows and 256 columns of weights with up to 16 rows of x, or tokens. No
// weight is rounded: the tensor cores sum codes times x for each line, and the scales come after.

#include "cuda/kernels/quant/quarters.cuh"
#include "cuda/kernels/threads.cuh"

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

/// sums (16 x 8) += a (16 x 4) b (4 x 8), to 20 bits or more. Lane 4g + t gives rows g and g + 8 of
/// column t of `a`, and column g of row t of `b`.
__forceinline__ void mma_of_floats(float (&sums)[4], const Tf32Parts (&a)[2], Tf32Parts b) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    mma<float>(sums, {a[0].high, a[1].high, a[0].low, a[1].low}, i == 0 ? b.high : b.low,
               i == 0 ? b.low : b.high);
  }
}

/// Lane 4g + t decodes the scales and biases of lines t and t + 4, in rows g and g + 8.
///
/// An `mma` has eight columns, of which a lane gets two. With fewer tokens than that, `kSpread`
/// lines share the columns, and each is zero in the others'. With two tokens, the sums then come
/// out in the lane that has their scale.
template <class D, class T, int kTokens>
class StripProducts {
  using Q = Quarters<D>;
  static constexpr int kOctets = (kTokens + 7) / 8, kSpread = 8 * kOctets / kTokens;
  static constexpr int kLineRuns = Q::kLineLength / kRun, kLines = kWarpRuns / kLineRuns;
  static constexpr int kRoundRuns = kSpread * kLineRuns, kRounds = kWarpRuns / kRoundRuns;
  static constexpr int kOwnLines = kLines / 4;

 public:
  /// Each lane ends with this many of the sums.
  static constexpr int kSums = kTokens / 2;
  static int row_of_sum(int i) {
    return lane() / 4 + 8 * (kSpread > 1 ? lane() / 2 % 2 : i / 2 % 2);
  }
  static int token_of_sum(int i) {
    if constexpr (kSpread > 1) return lane() % 2 * kSums + i;
    return i / 4 * 8 + lane() % 4 * 2 + i % 2;
  }

  /// Starts to load the x that `take_x` will take.
  void load_x(const T* x, int64_t stride, int tokens) {
    const int token = lane() / 4 % kTokens, line = lane() / 4 / kTokens;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const auto* row = reinterpret_cast<const uint16_t*>(x) +
                        min(8 * octet + token, tokens - 1) * stride + line * Q::kLineLength;
#pragma unroll
      for (int i = 0; i < kWarpRuns / kSpread; ++i) {
        const int run = i / kLineRuns * kRoundRuns + i % kLineRuns;
        next_[octet][i] = Q::x_of(row + run * kRun, lane() % 4);
      }
    }
  }

  void take_x() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      // Row r gets the sums of round r.
      float totals[4] = {};
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const uint32_t ones = lane() / 4 == round ? constant_pair<T>(1) : 0;
#pragma unroll
        for (int i = 0; i < 4 * kLineRuns; i += 2) {
          const EightValues& values = next_[octet][round * kLineRuns + i / 4];
          const uint32_t pairs[] = {Q::arranged(values, i % 4), Q::arranged(values, i % 4 + 1)};
          mma<T>(totals, {ones, 0, ones, 0}, pairs[0], pairs[1]);
#pragma unroll
          for (int line = 0; line < kSpread; ++line) {
            const bool is_own = kSpread == 1 || lane() / 4 / kTokens == line;
#pragma unroll
            for (int j = 0; j < 2; ++j) {
              uint32_t& word = x_[octet][4 * (round * kRoundRuns + line * kLineRuns) + i + j];
              word = is_own ? pairs[j] : 0;
              // Or else the compiler makes this choice again for every strip.
              pin(word);
            }
          }
        }
      }
#pragma unroll
      for (int own = 0; own < kOwnLines; ++own) {
        const int line = 4 * own + lane() % 4;
        const int column = line % kSpread * kTokens + lane() / 4 % kTokens;
        const int holder = line / kSpread * 4 + column / 2;
        const float even = shuffle_from(totals[0], holder), odd = shuffle_from(totals[1], holder);
        if constexpr (kSpread == 4) {
          totals_[octet][own] = {even, odd};
        } else {
          totals_[octet][own] = Tf32Parts(lane() / 4 >= kTokens ? 0 : column % 2 == 0 ? even : odd);
        }
      }
    }
  }

  /// `w` is in shared memory.
  Pack<float, kSums> multiply(const Packed& w) const {
    const Q codes(w.codes, w.code_stride);
    float sums[kOctets][4] = {}, scales[kOwnLines][2];
#pragma unroll
    for (int own = 0; own < kOwnLines; ++own) {
      float biases[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const Line line = decoded_line<D>(w, own, row);
        scales[own][row] = line.scale * Lifted<T>::kUnit;
        biases[row] =
            fmaf(line.scale, -(Lifted<T>::kOffset + Q::kZero), D::kHasBias ? line.bias : 0);
      }
      add_biases(sums, biases, own);
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      // One long chain of sums would leave the tensor cores waiting for themselves.
      constexpr int kChains = kRounds == 1 ? 2 : 1;
      float dots[kChains][kOctets][4] = {};
#pragma unroll
      for (int step = 2 * round * kRoundRuns; step < 2 * (round + 1) * kRoundRuns; ++step) {
        uint32_t a[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          a[i] = codes.template pair<T>(i % 2, step / 2, step % 2 * 2 + i / 2);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          mma<T>(dots[step % kChains][octet], a, x_[octet][2 * step], x_[octet][2 * step + 1]);
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float scale = scales[round * kSpread / 4][row];
        if constexpr (kSpread < 4)
          scale = __shfl_sync(kAllLanes, scale, round * kSpread % 4 + lane() % 4 * kSpread / 4, 4);
#pragma unroll
        for (int i = 0; i < 2 * kOctets * kChains; ++i) {
          const int octet = i / 2 % kOctets, at = 2 * row + i % 2;
          sums[octet][at] += scale * dots[i / 2 / kOctets][octet][at];
        }
      }
    }
    return gathered(sums);
  }

 private:
  static unsigned lane() { return threadIdx.x % kWarp; }

  void add_biases(float (&sums)[kOctets][4], const float (&biases)[2], int own) const {
    if constexpr (kSpread == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[0][i] += biases[i / 2] * totals_[0][own][i % 2];
    } else {
      const Tf32Parts parts[] = {Tf32Parts(biases[0]), Tf32Parts(biases[1])};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        mma_of_floats(sums[octet], parts, totals_[octet][own]);
    }
  }

  /// Sums two values with the lane `mask` away. The lower lane gets the first's sum.
  static float exchanged(float first, float second, int mask) {
    const bool is_upper = (lane() & mask) != 0;
    return (is_upper ? second : first) + shuffle_xor(is_upper ? first : second, mask);
  }

  /// Adds up the lines that shared the columns.
  static Pack<float, kSums> gathered(const float (&sums)[kOctets][4]) {
    if constexpr (kSpread == 1) {
      return bit_cast<Pack<float, kSums>>(sums);
    } else {
      const float even = exchanged(sums[0][0], sums[0][2], 2);
      const float odd = exchanged(sums[0][1], sums[0][3], 2);
      if constexpr (kSpread == 2) {
        return {even, odd};
      } else {
        return {exchanged(even, odd, 1)};
      }
    }
  }

  static auto total_type() {
    if constexpr (kSpread == 4) {
      return Pack<float, 2>{};
    } else {
      return Tf32Parts{};
    }
  }

  EightValues next_[kOctets][kWarpRuns / kSpread];
  uint32_t x_[kOctets][4 * kWarpRuns];
  /// Of x along each of the lane's lines, which is what a bias multiplies.
  decltype(total_type()) totals_[kOctets][kOwnLines];
};

}  // namespace brazen::cuda
