#pragma once

// Every kernel sees a format through its decoder, which has a lane for each row of a RowGroup.
// Those of MLX's modes are here, and those of GGUF's types are the blocks' own, in quant/blocks.h.
//
// A block is cut into steps of 16 or 32 values, in which value = scale * (code - zero) + bias.
// A decoder has:
//
//   kLength, kBytes          the values and the bytes in a block
//   kCoding                  what the kernels need to know of its codes
//   quad(block, i)           codes i to i + 3, a byte each
//   scale_bias(block, step)  unless the format keeps those in other arrays

#include "cpu/simd/formats/row_group.h"
#include "quant/block_reader.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Int8 activations have a scale for each step. With steps of 64, outliers cost a small model
/// nearly 1% in perplexity, which is about twice what they do with this.
inline constexpr int kLongestStep = 32;

/// Codes may come out of order, but stay within groups of this many.
inline constexpr int kOrderLength = 32;

struct ScaleBias {
  F32 scale, bias;
};

/// What the bytes of a quad are. The int8 kernels take only integers.
enum class Codes : uint8_t { integers, e4m3, nf4 };

struct Coding {
  int step;
  int largest;  ///< No code exceeds this.
  int zero = 0;
  bool biased = false;
  /// The bits in a code if they come in the order of a bit stream's planes, and 8 for plain order.
  int stream_bits = 8;
  Codes codes = Codes::integers;
  bool one_token_gemv = false;  ///< See quant/blocks.h.

  /// Makes value = scale * code + bias. No coding has both a zero and a bias.
  BRAZEN_INLINE ScaleBias with_zero_in_bias(const ScaleBias& of) const {
    return {of.scale, biased ? of.bias : of.scale * static_cast<float>(-zero)};
  }

  /// The fewest bytes that hold a whole number of codes, and that number.
  constexpr int unit_bytes() const { return stream_bits / (stream_bits & -stream_bits); }
  constexpr int unit_codes() const { return 8 * unit_bytes() / stream_bits; }

  /// Which value the `i`th code stands for. A quad is the same code of four units; see `Stream`.
  constexpr int position(int i) const {
    // 1, 3 and 5 are their own inverses modulo 4.
    const int unit = i % 4 * unit_bytes() % 4;
    return (i / 4 / unit_codes() * 4 + unit) * unit_codes() + i / 4 % unit_codes();
  }
};

/// One block of each row, which starts `start` bytes into interleaved words.
struct BlockLanes {
  const U32* words;
  int start;
};

/// Replaces the index in each half of `count` words, a multiple of 8, by that point of a grid.
void find_points(const uint16_t* grid, int size, U32* pairs, int count);

/// As quant::OneLane.
struct AllLanes {
  using Word = U32;
  using Signed = I32;
  static constexpr auto to_float = BRAZEN_ISA::to_float;
  static constexpr auto half_of = BRAZEN_ISA::half_of;
  static constexpr auto byte_of = BRAZEN_ISA::byte_of;
  static constexpr auto bits_to_bytes = BRAZEN_ISA::bits_to_bytes;
  static constexpr auto look_up = BRAZEN_ISA::look_up;
  static constexpr auto ternary_digits = BRAZEN_ISA::ternary_digits;
  static constexpr auto find_points = BRAZEN_ISA::find_points;
};

template <class Block>
struct Gguf {
  using Reader = quant::BlockReader<AllLanes>;
  static constexpr const Block& kBlock = quant::kLayout<Block>;
  static constexpr int kLength = Block::kLength, kBytes = sizeof(Block);
  static constexpr Coding kCoding{.step = Block::kStep,
                                  .largest = Block::kLargest,
                                  .zero = Block::kZero,
                                  .biased = quant::HasBias<Block>,
                                  .stream_bits = quant::kStreamBitsOf<Block>,
                                  .codes = quant::IsNf4<Block> ? Codes::nf4 : Codes::integers,
                                  .one_token_gemv = requires { Block::kHasOneTokenGemv; }};

  BRAZEN_INLINE static void add_points(U32* words) { quant::add_points<Block, AllLanes>(words); }

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return kBlock.quad(Reader{{}, block.words, block.start, &kBlock}, i);
  }
  BRAZEN_INLINE static ScaleBias scale_bias(BlockLanes block, int step) {
    const Reader read{{}, block.words, block.start, &kBlock};
    ScaleBias found{kBlock.step_scale(read, step), F32{}};
    if constexpr (kCoding.biased) found.bias = kBlock.step_bias(read, step);
    return found;
  }
};

/// A little-endian stream of codes, in blocks of one step.
///
/// Plane p of four units is byte p of each. A unit is an odd number of bytes, so those four bytes
/// are at different places in their words, and masks alone gather them.
template <int kBits, int kStep>
struct Stream {
  static constexpr int kLength = kStep, kBytes = kStep * kBits / 8;
  static constexpr Coding kCoding{kStep, (1 << kBits) - 1, 0, true, kBits};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    const int first_word = i / 4 / kCoding.unit_codes() * kCoding.unit_bytes();
    const int bit = i / 4 % kCoding.unit_codes() * kBits;
    const int in_first = 8 - bit % 8 < kBits ? 8 - bit % 8 : kBits;
    const U32 low = move_bits(plane(block, first_word, bit / 8), bit % 8, in_first);
    if (in_first == kBits) return low;
    return low | move_bits(plane(block, first_word, bit / 8 + 1), 0, kBits - in_first, in_first);
  }

 private:
  BRAZEN_INLINE static U32 plane(BlockLanes block, int first_word, int index) {
    if (kCoding.unit_bytes() == 1) return block.words[first_word];
    U32 gathered{};
    BRAZEN_UNROLL
    for (int unit = 0; unit < 4; ++unit) {
      const int byte = unit * kCoding.unit_bytes() + index;
      gathered |= block.words[first_word + byte / 4] & 0xffU << (byte % 4 * 8);
    }
    // Every plane must have its units in the same order as the first.
    const int rotation = index % 4 * 8;
    return rotation == 0 ? gathered : gathered >> rotation | gathered << (32 - rotation);
  }
};

struct Mxfp8 : Stream<8, 32> {
  static constexpr Coding kCoding{.step = 32, .largest = 255, .codes = Codes::e4m3};
};

/// E2M1 codes as a number of halves or, to keep the sign of a zero, as the E4M3 floats that equal
/// them.
template <int kStep, bool kAsFloats = false>
struct Fp4 : Stream<4, kStep> {
  static constexpr int kLargest = kAsFloats ? 255 : 24, kZero = kAsFloats ? 0 : 12;
  static constexpr Coding kCoding{kStep, kLargest, kZero,
                                  false, 4,        kAsFloats ? Codes::e4m3 : Codes::integers};
  static constexpr float kScaleFactor = kAsFloats ? 1 : 0.5F;
  static constexpr uint8_t kHalves[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                          12, 11, 10, 9,  8,  6,  4,  0};
  static constexpr uint8_t kFloats[16] = {0x00, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c,
                                          0x80, 0xb0, 0xb8, 0xbc, 0xc0, 0xc4, 0xc8, 0xcc};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return look_up(kAsFloats ? kFloats : kHalves, Stream<4, kStep>::quad(block, i));
  }
};

/// Calls the template lambda `visitor` with the decoder of a format.
template <class Visitor>
decltype(auto) visit_decoder(const quant::Format& format, Visitor visitor) {
  using enum quant::Encoding;
  if (format.encoding == mxfp4) return visitor.template operator()<Fp4<32>>();
  if (format.encoding == nvfp4) return visitor.template operator()<Fp4<16>>();
  if (format.encoding == mxfp8) return visitor.template operator()<Mxfp8>();
  if (format.encoding != affine) {
    return quant::visit_block(
        format, [&]<class Block>() { return visitor.template operator()<Gguf<Block>>(); });
  }
  // No format has 7 bits.
  return visit_count<1, 7>(format.bits, [&]<int kBits>() {
    return visitor.template operator()<Stream<kBits == 7 ? 8 : kBits, kLongestStep>>();
  });
}

template <class Decoder>
concept HoldsScales = requires(BlockLanes block) { Decoder::scale_bias(block, 0); };

template <class Decoder>
inline constexpr int kWordsWithPoints = 0;
template <class Block>
inline constexpr int kWordsWithPoints<Gguf<Block>> = quant::kWordsWithPoints<Block>;

/// Calls `on_step(scale_bias, quad)` for each step of a chunk's `blocks`. `quad(i)` decodes the
/// step's `i`th. `from_arrays()` gives the next step's scale and bias, if the blocks lack them.
template <class Decoder, class FromArrays, class OnStep>
BRAZEN_INLINE void for_each_step(const U32* words, int64_t blocks, const FromArrays& from_arrays,
                                 const OnStep& on_step) {
  constexpr int kStep = Decoder::kCoding.step;
  constexpr int kLength = Decoder::kLength, kBytes = Decoder::kBytes;
  // Blocks that are not whole words go in pairs, so that their offsets are constants.
  constexpr int kTogether = kBytes % 4 != 0 && kLength < kChunk ? 2 : 1;
#pragma GCC unroll 1
  for (int64_t done = 0; done < blocks; done += kTogether, words += kTogether * kBytes / 4) {
    BRAZEN_UNROLL
    for (int j = 0; j < kTogether; ++j) {
      if (j > 0 && done + j == blocks) break;
      const BlockLanes block{words, j * kBytes};
      BRAZEN_UNROLL
      for (int step = 0; step < kLength / kStep; ++step) {
        ScaleBias scale_bias;
        if constexpr (HoldsScales<Decoder>) {
          scale_bias = Decoder::scale_bias(block, step);
        } else {
          scale_bias = from_arrays();
        }
        if constexpr (requires { Decoder::kScaleFactor; })
          scale_bias.scale *= Decoder::kScaleFactor;
        on_step(scale_bias, [&](int i) BRAZEN_INLINE_LAMBDA {
          return Decoder::quad(block, step * kStep + 4 * i);
        });
      }
    }
  }
}

/// Calls `on_chunk(walk)` for each chunk of values [first, last). Each `walk(on_step)` then goes
/// through the chunk as `for_each_step` does. `kRepeats` says that it is called in a loop.
template <class Decoder, bool kRepeats = false, class OnChunk>
BRAZEN_INLINE void for_each_chunk(const RowGroup& rows, int64_t first, int64_t last,
                                  const OnChunk& on_chunk) {
  constexpr int kStep = Decoder::kCoding.step;
  constexpr int kLength = Decoder::kLength, kBytes = Decoder::kBytes;
  static_assert(kChunk % kLength == 0 && kBytes % 2 == 0 && kChunk / kLength * kBytes <= kMaxRead);
  constexpr int kWords = words_for(kChunk / kLength * kBytes);
  U32 words[kWordsWithPoints<Decoder> > kWords ? kWordsWithPoints<Decoder> : kWords];
  constexpr int kScales = HoldsScales<Decoder> ? 1 : kSection / kStep;
  F32 scales[kScales], biases[kScales];
  // An affine group may be several steps.
  const int steps_shift =
      Decoder::kCoding.biased ? __builtin_ctz(rows.matrix->format->group_size / kStep) : 0;

  for (int first_scale = kScales; first < last; first += kChunk, first_scale += kChunk / kStep) {
    // With `least`, GCC keeps an address on the stack for each quad of a chunk.
    const int64_t left = last - first;
    if (!HoldsScales<Decoder> && first_scale == kScales) {
      rows.read_scales(first, left < kSection ? left : kSection, scales, biases);
      first_scale = 0;
    }
    const int64_t blocks = (left < kChunk ? left : kChunk) / kLength;
    rows.codes.interleave(first / kLength * kBytes, blocks * kBytes, words);
    if constexpr (HoldsScales<Decoder>) Decoder::add_points(words);
    on_chunk([&](const auto& on_step) BRAZEN_INLINE_LAMBDA {
      int index = first_scale;
      const auto from_arrays = [&]() BRAZEN_INLINE_LAMBDA {
        const int group = index++ >> steps_shift;
        return ScaleBias{scales[group], Decoder::kCoding.biased ? biases[group] : F32{}};
      };
      // Otherwise the compiler decodes a whole block to the stack, once for all the walks.
      const U32* start = words;
      if constexpr (kRepeats) asm volatile("" : "+r"(start) : : "memory");
      for_each_step<Decoder>(start, blocks, from_arrays, on_step);
    });
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
