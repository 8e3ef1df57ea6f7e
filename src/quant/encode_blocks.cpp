// For each GGUF type: which numbers its block holds, and where they go. The inverse of blocks.h.

#include <cstring>

#include "core/error.h"
#include "quant/blocks.h"
#include "quant/encode_fit.h"

namespace brazen::quant {
namespace {

/// Fills zeroed `bytes` so that `planar_field` reads bits `shift` and up of each field plus `bias`.
template <int kBits, int kRun, class Field, size_t kBytes>
void put_planes(Byte (&bytes)[kBytes], const Field* fields, int shift = 0, int bias = 0) {
  constexpr int kPlanes = 8 / kBits;
  for (size_t run = 0; run < kBytes; run += kRun) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      for (int i = 0; i < kRun; ++i) {
        bytes[run + i] |= (((*fields++ + bias) >> shift) & ((1 << kBits) - 1)) << (plane * kBits);
      }
    }
  }
}

/// The K types store a minimum that is subtracted.
HalfBits minimum_of(const Fit& fit) { return float16_t(0 - fit.offset).bits; }

void pack(const Fit& fit, BlockQ4_0& block) {
  block.scale = fit.scale.bits;
  put_planes<4, 16>(block.codes, fit.codes);
}

void pack(const Fit& fit, BlockQ4_1& block) {
  block.scale = fit.scale.bits;
  block.bias = fit.offset.bits;
  put_planes<4, 16>(block.codes, fit.codes);
}

void pack(const Fit& fit, BlockQ5_0& block) {
  block.scale = fit.scale.bits;
  put_planes<1, 1>(block.high, fit.codes, 4);
  put_planes<4, 16>(block.low, fit.codes);
}

void pack(const Fit& fit, BlockQ5_1& block) {
  block.scale = fit.scale.bits;
  block.bias = fit.offset.bits;
  put_planes<1, 1>(block.high, fit.codes, 4);
  put_planes<4, 16>(block.low, fit.codes);
}

void pack(const Fit& fit, BlockQ8_0& block) {
  block.scale = fit.scale.bits;
  for (int i = 0; i < 32; ++i) block.codes[i] = static_cast<signed char>(fit.codes[i] - 127);
}

void pack(const Fit& fit, BlockQ2K& block) {
  block.scale = fit.scale.bits;
  block.minimum = minimum_of(fit);
  for (int p = 0; p < 16; ++p) block.parts[p] = fit.multipliers[p] | fit.offset_multipliers[p] << 4;
  put_planes<2, 32>(block.codes, fit.codes);
}

void pack(const Fit& fit, BlockQ3K& block) {
  block.scale = fit.scale.bits;
  put_planes<2, 4>(block.parts_high, fit.multipliers, 4, 32);
  put_planes<4, 8>(block.parts_low, fit.multipliers, 0, 32);
  put_planes<1, 32>(block.high, fit.codes, 2);
  put_planes<2, 32>(block.low, fit.codes);
}

void pack(const Fit& fit, PartsHeader& header) {
  header.scale = fit.scale.bits;
  header.minimum = minimum_of(fit);
  const int* scales = fit.multipliers;
  const int* minimums = fit.offset_multipliers;
  for (int p = 0; p < 4; ++p) {
    header.scales[p] = scales[p] | (scales[p + 4] >> 4) << 6;
    header.minimums[p] = minimums[p] | (minimums[p + 4] >> 4) << 6;
    header.rest[p] = (scales[p + 4] & 15) | (minimums[p + 4] & 15) << 4;
  }
}

void pack(const Fit& fit, BlockQ4K& block) {
  pack(fit, block.header);
  put_planes<4, 32>(block.codes, fit.codes);
}

void pack(const Fit& fit, BlockQ5K& block) {
  pack(fit, block.header);
  put_planes<1, 32>(block.high, fit.codes, 4);
  put_planes<4, 32>(block.low, fit.codes);
}

void pack(const Fit& fit, BlockQ6K& block) {
  block.scale = fit.scale.bits;
  for (int p = 0; p < 16; ++p) block.parts[p] = static_cast<signed char>(fit.multipliers[p]);
  put_planes<2, 32>(block.high, fit.codes, 4);
  put_planes<4, 64>(block.low, fit.codes);
}

void pack(const Fit& fit, BlockIq4Nl& block) {
  block.scale = fit.scale.bits;
  put_planes<4, 16>(block.codes, fit.codes);
}

void pack(const Fit& fit, BlockIq4Xs& block) {
  block.scale = fit.scale.bits;
  put_planes<2, 1>(block.parts_high, fit.multipliers, 4, 32);
  put_planes<4, 1>(block.parts_low, fit.multipliers, 0, 32);
  put_planes<4, 16>(block.codes, fit.codes);
}

template <class Block>
void write(const Fit& fit, Byte* packed) {
  Block block{};
  pack(fit, block);
  std::memcpy(packed, &block, sizeof(block));
}

struct Encoder {
  Encoding encoding;
  void (*write)(const Fit&, Byte*);
  Scheme scheme;
};

using enum Offsets;

// Q8_0 leaves out -128, which kernels that move a sign from one factor to the other cannot negate.
// clang-format off
constexpr Encoder kEncoders[] = {
    //                                     levels     offsets   length, parts  multipliers
    {Encoding::q4_0,   write<BlockQ4_0>,  {-8, 7}},
    {Encoding::q4_1,   write<BlockQ4_1>,  {0, 15,     any}},
    {Encoding::q5_0,   write<BlockQ5_0>,  {-16, 15}},
    {Encoding::q5_1,   write<BlockQ5_1>,  {0, 31,     any}},
    {Encoding::q8_0,   write<BlockQ8_0>,  {-127, 127}},
    {Encoding::q2_k,   write<BlockQ2K>,   {0, 3,      negative, 16, 16,        0, 15}},
    {Encoding::q3_k,   write<BlockQ3K>,   {-4, 3,     none,     16, 16,        -32, 31}},
    {Encoding::q4_k,   write<BlockQ4K>,   {0, 15,     negative, 32, 8,         0, 63}},
    {Encoding::q5_k,   write<BlockQ5K>,   {0, 31,     negative, 32, 8,         0, 63}},
    {Encoding::q6_k,   write<BlockQ6K>,   {-32, 31,   none,     16, 16,        -128, 127}},
    {Encoding::iq4_nl, write<BlockIq4Nl>, {-127, 113, none,     32, 1,         1, 1,    true}},
    {Encoding::iq4_xs, write<BlockIq4Xs>, {-127, 113, none,     32, 8,         -32, 31, true}},
};
// clang-format on

}  // namespace

void encode_block(const Format& format, const float* values, Byte* packed) {
  for (const Encoder& encoder : kEncoders) {
    if (encoder.encoding == format.encoding) {
      return encoder.write(fit_block(encoder.scheme, values), packed);
    }
  }
  fail("quantize", "Mode '", format.mode, "' has no encoder.");
}

}  // namespace brazen::quant
