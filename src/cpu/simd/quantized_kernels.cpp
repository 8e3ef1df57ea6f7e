#include "cpu/simd/quantized_parts.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

void multiply_int8(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
                   const FloatRows& out) {
  // With the portable vectors even one token is bound by arithmetic.
  const bool streams = out.count <= (kPortable ? 1 : kFewTokens);
  (streams ? multiply_streaming : multiply_tiles)(w, first, last, arranged, out);
}

bool has_integer_codes(const quant::Format& format) {
  return !unpacker_for_products(format).coding.e4m3;
}

}  // namespace

const QuantizedKernels& quantized_kernels() {
  static const QuantizedKernels kTable{{int8_token_bytes, arrange_int8, multiply_int8},
                                       exact_product(),
                                       has_integer_codes,
                                       multiply_untransposed,
                                       decode};
  return kTable;
}

}  // namespace brazen::cpu::BRAZEN_ISA
