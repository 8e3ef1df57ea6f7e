#include "cpu/simd/format_kernels.h"

#include "cpu/simd/int8_steps.h"
#include "cpu/simd/quantized_parts.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class Decoder>
concept HoldsScales = requires(BlockLanes block) { Decoder::factors(block, 0); };

/// Calls `sink.step(factors, block, i)` for each step of values [first, last), where i is the
/// step's first value in its block.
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

  for (; first < last; first += kSpan) {
    const int64_t left = last - first;
    if (!HoldsScales<Decoder> && scale_index == kScales) {
      read_scales(lanes, first, left < kSection ? left : kSection, kStep, scales, biases);
      scale_index = 0;
    }
    const int64_t blocks = (left < kSpan ? left : kSpan) / kLength;
    read_words(lanes.codes, first / kLength * kBytes, blocks * kBytes, words);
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
            factors.scale = scales[scale_index];
            if (Decoder::kCoding.biased) factors.bias = biases[scale_index];
            ++scale_index;
          }
          if constexpr (requires { Decoder::kScaleFactor; }) factors.scale *= Decoder::kScaleFactor;
          sink.step(factors, block, step * kStep);
        }
      }
    }
  }
}

template <class Decoder>
struct Unpacker {
  U32* quads;
  Factors* factors;

  BRAZEN_INLINE void step(const Factors& found, BlockLanes block, int first) {
    factors->scale = found.scale;
    if (Decoder::kCoding.biased) factors->bias = found.bias;
    ++factors;
    BRAZEN_UNROLL
    for (int i = 0; i < Decoder::kCoding.step; i += 4) *quads++ = Decoder::quad(block, first + i);
  }
};

template <class Decoder>
void unpack(const MatrixLanes& lanes, int64_t first, int64_t count, Unpacked& __restrict out) {
  if (count > kSpan) __builtin_unreachable();
  Unpacker<Decoder> unpacker{out.quads, out.factors};
  for_each_step<Decoder>(lanes, first, first + count, unpacker);
}

template <class Decoder>
struct Multiplier {
  static constexpr Coding kCoding = Decoder::kCoding;
  using Dot = QuadDot<kCoding.largest>;

  const Int8Step<kCoding.step>* x;
  F32 total{};

  BRAZEN_INLINE void step(const Factors& factors, BlockLanes block, int first) {
    constexpr int kQuads = kCoding.step / 4;
    // A direct sum is split in two, since each addition waits several cycles for the one before.
    constexpr int kRun = Dot::kDirect ? 8 : Dot::kRun;
    U32 sums = broadcast_word(&x->start);
    BRAZEN_UNROLL
    for (int run = 0; run < kQuads; run += kRun) {
      const bool in_place = Dot::kDirect && run == 0;
      U32 part = in_place ? sums : U32{};
      BRAZEN_UNROLL
      for (int q = run; q < run + (kRun < kQuads ? kRun : kQuads); ++q) {
        part =
            Dot::add(part, Decoder::quad(block, first + 4 * q), broadcast_word(x->codes + 4 * q));
      }
      sums = in_place ? part : Dot::flush(sums, part);
    }
    total = add_step<kCoding.biased>(total, sums, factors, *x++);
  }
};

template <class Decoder>
F32 dot(const MatrixLanes& lanes, const std::byte* x) {
  Multiplier<Decoder> multiplier{reinterpret_cast<const Int8Step<Decoder::kCoding.step>*>(x)};
  for_each_step<Decoder>(lanes, 0, lanes.matrix->columns, multiplier);
  return multiplier.total;
}

template <class Decoder>
constexpr FormatKernels kKernels = [] {
  FormatKernels kernels{Decoder::kCoding, unpack<Decoder>, nullptr, {}};
  for (int i = 0; i < kOrderLength; ++i) kernels.order[i] = Decoder::kCoding.position(i);
  if constexpr (!Decoder::kCoding.e4m3) kernels.dot = dot<Decoder>;
  return kernels;
}();

/// By bits, for a step of 32 and of 64. A group of 128 is two steps.
template <int kStep>
constexpr const FormatKernels* kAffine[] = {
    nullptr,
    &kKernels<Stream<1, kStep>>,
    &kKernels<Stream<2, kStep>>,
    &kKernels<Stream<3, kStep>>,
    &kKernels<Stream<4, kStep>>,
    &kKernels<Stream<5, kStep>>,
    &kKernels<Stream<6, kStep>>,
    nullptr,
    &kKernels<Stream<8, kStep>>,
};

struct Row {
  quant::Encoding encoding;
  const FormatKernels* products;
  const FormatKernels* values = products;
};

using enum quant::Encoding;
/// In the order of quant::Encoding.
constexpr Row kRows[] = {
    {affine, nullptr},
    {mxfp4, &kKernels<Fp4AsIntegers<32>>, &kKernels<Fp4AsFloats<32>>},
    {mxfp8, &kKernels<Mxfp8>},
    {nvfp4, &kKernels<Fp4AsIntegers<16>>, &kKernels<Fp4AsFloats<16>>},
    {q4_0, &kKernels<Q4<quant::BlockQ4_0, 8>>},
    {q4_1, &kKernels<Q4<quant::BlockQ4_1, 0>>},
    {q5_0, &kKernels<Q5<quant::BlockQ5_0, 16>>},
    {q5_1, &kKernels<Q5<quant::BlockQ5_1, 0>>},
    {q8_0, &kKernels<Q8>},
    {q2_k, &kKernels<Q2K>},
    {q3_k, &kKernels<Q3K>},
    {q4_k, &kKernels<Q4K>},
    {q5_k, &kKernels<Q5K>},
    {q6_k, &kKernels<Q6K>},
    {iq4_nl, &kKernels<Iq4Nl>},
    {iq4_xs, &kKernels<Iq4Xs>},
};
static_assert([] {
  for (const Row& row : kRows) {
    if (static_cast<int>(row.encoding) != &row - kRows) return false;
  }
  return true;
}());

}  // namespace

const FormatKernels& product_kernels(const quant::Format& format) {
  if (format.encoding != affine) return *kRows[static_cast<int>(format.encoding)].products;
  return *(format.group_size == 32 ? kAffine<32> : kAffine<64>)[format.bits];
}

const FormatKernels& value_kernels(const quant::Format& format) {
  const FormatKernels* kernels = kRows[static_cast<int>(format.encoding)].values;
  return kernels != nullptr ? *kernels : product_kernels(format);
}

const QuantizedKernels& quantized_kernels() {
  static const QuantizedKernels kTable{
      int8_product(), exact_product(),
      [](const quant::Format& format) { return product_kernels(format).dot != nullptr; }, decode};
  return kTable;
}

}  // namespace brazen::cpu::BRAZEN_ISA
