#include "cpu/simd/unpack.h"

#include "cpu/simd/decoder_table.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class Decoder>
struct Unpacking {
  U32* quads;
  Factors* factors;

  void begin_span() {}
  BRAZEN_INLINE void step(const Factors& found, BlockLanes block, int first) {
    factors->scale = found.scale;
    if (Decoder::kCoding.biased) factors->bias = found.bias;
    ++factors;
    BRAZEN_UNROLL
    for (int i = 0; i < Decoder::kCoding.step; i += 4) *quads++ = Decoder::quad(block, first + i);
  }

  static void unpack(const MatrixLanes& lanes, int64_t first, int64_t count,
                     Unpacked& __restrict out) {
    if (count > kSpan) __builtin_unreachable();
    Unpacking sink{out.quads, out.factors};
    for_each_step<Decoder>(lanes, first, first + count, sink);
  }

  static constexpr Unpacker kEntry = [] {
    Unpacker unpacker{Decoder::kCoding, unpack, {}};
    for (int i = 0; i < kOrderLength; ++i) unpacker.order[i] = Decoder::kCoding.position(i);
    return unpacker;
  }();
};

}  // namespace

const Unpacker& unpacker_for_products(const quant::Format& format) {
  return entry_for<Unpacking>(format);
}

const Unpacker& unpacker_for_values(const quant::Format& format) {
  if (format.encoding == quant::Encoding::mxfp4) return Unpacking<Fp4AsFloats<32>>::kEntry;
  if (format.encoding == quant::Encoding::nvfp4) return Unpacking<Fp4AsFloats<16>>::kEntry;
  return unpacker_for_products(format);
}

}  // namespace brazen::cpu::BRAZEN_ISA
