#pragma once

// What a kernel that is compiled for each decoder needs: the table of them, and the loop over a
// row.

#include <utility>

#include "cpu/simd/decoders.h"
#include "cpu/simd/row_lanes.h"

namespace brazen::cpu::BRAZEN_ISA {

/// `Kernel<Decoder>::kEntry` for the decoder that products of this format use.
template <template <class> class Kernel>
const auto& entry_for(const quant::Format& format) {
  using enum quant::Encoding;
  using namespace quant;
  struct Row {
    Encoding encoding;
    decltype(&Kernel<Q8>::kEntry) entry;
  };
  // In the order of quant::Encoding.
  static constexpr Row kRows[] = {
      {affine, nullptr},
      {mxfp4, &Kernel<Fp4AsIntegers<32>>::kEntry},
      {mxfp8, &Kernel<Mxfp8>::kEntry},
      {nvfp4, &Kernel<Fp4AsIntegers<16>>::kEntry},
      {q4_0, &Kernel<Q4<BlockQ4_0, 8>>::kEntry},
      {q4_1, &Kernel<Q4<BlockQ4_1, 0>>::kEntry},
      {q5_0, &Kernel<Q5<BlockQ5_0, 16>>::kEntry},
      {q5_1, &Kernel<Q5<BlockQ5_1, 0>>::kEntry},
      {q8_0, &Kernel<Q8>::kEntry},
      {q2_k, &Kernel<Q2K>::kEntry},
      {q3_k, &Kernel<Q3K>::kEntry},
      {q4_k, &Kernel<Q4K>::kEntry},
      {q5_k, &Kernel<Q5K>::kEntry},
      {q6_k, &Kernel<Q6K>::kEntry},
      {iq4_nl, &Kernel<Iq4Nl>::kEntry},
      {iq4_xs, &Kernel<Iq4Xs>::kEntry},
  };
  static_assert([] {
    for (const Row& row : kRows) {
      if (static_cast<int>(row.encoding) != &row - kRows) return false;
    }
    return true;
  }());
  if (format.encoding != affine) return *kRows[static_cast<int>(format.encoding)].entry;

  decltype(Row::entry) entry = nullptr;
  const auto match = [&]<int... kBits>(std::integer_sequence<int, kBits...>) {
    ((entry = format.bits == kBits ? &Kernel<Stream<kBits, kLongestStep>>::kEntry : entry), ...);
  };
  match(std::integer_sequence<int, 1, 2, 3, 4, 5, 6, 8>());
  return *entry;
}

template <class Decoder>
concept HoldsScales = requires(BlockLanes block) { Decoder::factors(block, 0); };

/// Calls `sink.begin_span()` for each span, and `sink.step(factors, block, i)` for each step of
/// values [first, last), where i is the step's first value in its block.
template <class Decoder, class Sink>
BRAZEN_INLINE void for_each_step(const MatrixLanes& lanes, int64_t first, int64_t last,
                                 Sink& sink) {
  constexpr int kStep = Decoder::kCoding.step;
  constexpr int kLength = Decoder::kLength, kBytes = Decoder::kBytes;
  // Blocks that are not whole words go in pairs, so that their offsets are constants.
  constexpr int kTogether = kBytes % 4 != 0 && kLength < kSpan ? 2 : 1;
  static_assert(kSpan / kLength * kBytes <= kMaxRead);
  U32 words[words_for(kSpan / kLength * kBytes)];
  constexpr int kScales = HoldsScales<Decoder> ? 1 : kSection / kStep;
  F32 scales[kScales], biases[kScales];
  int scale_index = kScales;
  // An affine group may be several steps.
  const int steps_shift =
      Decoder::kCoding.biased ? __builtin_ctz(lanes.matrix->format->group_size / kStep) : 0;

  for (; first < last; first += kSpan) {
    const int64_t left = last - first;
    if (!HoldsScales<Decoder> && scale_index == kScales) {
      read_scales(lanes, first, left < kSection ? left : kSection, scales, biases);
      scale_index = 0;
    }
    const int64_t blocks = (left < kSpan ? left : kSpan) / kLength;
    read_words(lanes.codes, first / kLength * kBytes, blocks * kBytes, words);
    sink.begin_span();
    const U32* next = words;
#pragma GCC unroll 1
    for (int64_t done = 0; done < blocks; done += kTogether, next += kTogether * kBytes / 4) {
      BRAZEN_UNROLL
      for (int j = 0; j < kTogether; ++j) {
        if (j > 0 && done + j == blocks) break;
        const BlockLanes block{next, j * kBytes};
        BRAZEN_UNROLL
        for (int step = 0; step < kLength / kStep; ++step) {
          Factors factors{};
          if constexpr (HoldsScales<Decoder>) {
            factors = Decoder::factors(block, step);
          } else {
            factors.scale = scales[scale_index >> steps_shift];
            if (Decoder::kCoding.biased) factors.bias = biases[scale_index >> steps_shift];
            ++scale_index;
          }
          if constexpr (requires { Decoder::kScaleFactor; }) factors.scale *= Decoder::kScaleFactor;
          sink.step(factors, block, step * kStep);
        }
      }
    }
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
