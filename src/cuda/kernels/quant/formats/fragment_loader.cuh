#pragma once

// Brings 4-bit codes from shared memory into the A fragments of `mma`, in under two instructions a
// pair. It serves any format whose levels are evenly spaced, and knows only how the nibbles lie.
//
// Lanes 4g to 4g + 3 each hold a quarter of every chunk in rows g and g + 8, so one `mma` meets
// only one scale. A sum does not care for its order: codes stay as they lie, and x is arranged.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"

namespace brazen::cuda {

/// Loads 16 rows of `kChunks` chunks. The whole warp must use it together.
template <class D, class T, int kChunks>
class FragmentLoader {
  static_assert(D::Levels::kCodeBits == 4 && (D::kSpan == 1 || D::kSpan == 16 || D::kSpan == 32));
  static constexpr int kSpan = D::kSpan;
  static constexpr int kSpanWords = kSpan == 32 ? 2 : 1;  ///< A lane's, of each span.
  static constexpr int kPlace = kIs<T, Half> ? 4 : 0;

 public:
  /// A code becomes (kOffset + code) / kUnit, by being put in the mantissa of the magic number 1/8.
  static constexpr int kOffset = 1 << (kMantissaBits<T> - kPlace), kUnit = 8 * kOffset;
  /// The eight values of x that quarter t of a chunk meets lie in pieces of this length, which
  /// start at `kPiece * t` and 16 further on.
  static constexpr int kPiece = kSpan == 16 ? 4 : 8;

  /// `row_at(r)` gives a row in shared memory that starts on 16 bytes.
  explicit FragmentLoader(auto row_at) {
    const unsigned lane = threadIdx.x % kWarp;
    if constexpr (kSpan == 1) {
      const uint32_t own = shared_address(row_at(lane % 16).codes) + lane / 16 * 16;
#pragma unroll
      for (int i = 0; i < kChunks / 2; ++i) ldmatrix(words_[i], own + 32 * i);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kChunks; ++i) {
        // The nibbles are the last of a block, and `at` counts bytes of nibbles alone.
        const int at = i / 2 / kSpanWords * kSpan, block = at / (D::kGroup / 2);
        const int start = at + (block + 1) * (D::kGroupBytes - D::kGroup / 2);
        const auto* own = reinterpret_cast<const uint32_t*>(row_at(lane / 4 + i % 2 * 8).codes) +
                          start / 4 + lane % 4 * kSpanWords;
        words_[i / 4][i % 4] = start % 4 == 0 ? load_pack<kSpanWords>(own)[i / 2 % kSpanWords]
                                              : prmt(own[0], own[1], 0x5432);
      }
    }
  }

  /// Pair `i` of the lane's four, in row g (0) or g + 8 (1).
  uint32_t pair(int row, int chunk, int i) const {
    const int word = kSpan == 32 ? chunk / 2 * 2 + i / 2 : chunk;
    const int nibble = kSpan == 1 ? i : i % 2 * 2 + (kSpan == 32 ? chunk % 2 : i / 2);
    return with_magic(words_[word / 2][word % 2 * 2 + row], nibble);
  }

  /// The two of the lane's eight values of x that meet pair `i`.
  static uint32_t x_pair(const Pack<uint32_t, 4>& x, int i) {
    const int first = kSpan == 1 ? i / 2 : i / 2 * 2, second = first + (kSpan == 1 ? 2 : 1);
    return prmt(x[first], x[second], i % 2 == 0 ? 0x5410 : 0x7632);
  }

 private:
  /// Converts one nibble of each half of a word.
  static uint32_t with_magic(uint32_t word, int nibble) {
    constexpr uint32_t kMask = 15 * kEachHalf, kMagic = constant_pair<T>(1, -3);
    const uint32_t bytes = word >> 8 * (nibble / 2);
    if (nibble % 2 * 4 == kPlace) return and_or(bytes, kMask << kPlace, kMagic);
    // Read as a half type, a byte counts subnormals. A product leaves the integer unit free.
    constexpr uint32_t kFactor = constant_pair<T>(1, kExponentBias<T> + 2 * kPlace - 8);
    return fma_pair<T>(bytes & kMask << (4 - kPlace), kFactor, kMagic);
  }

  /// As `ldmatrix` gives them: a word of row g, one of row g + 8, and the next of each.
  uint32_t words_[kChunks / 2][4];
};

}  // namespace brazen::cuda
