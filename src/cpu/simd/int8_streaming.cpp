#include "cpu/simd/int8_streaming.h"

namespace brazen::cpu::BRAZEN_ISA {

SumRows sum_rows_for_one(const quant::Format& format) { return SumRowsTable<1>::find(format); }

void multiply_streaming(const PackedMatrix& w, int64_t first, int64_t last,
                        const std::byte* arranged, const FloatRows& out) {
  if (const MultiplyRows by_strips = out.count == 1 ? strip_kernel_for(w) : nullptr)
    return by_strips(w, first, last, arranged, out);
  SumRows sum = sum_rows_for_one(*w.format);
#ifndef BRAZEN_PORTABLE
  if (out.count > 1)
    sum = out.count == 2 ? SumRowsTable<2>::find(*w.format) : sum_rows_for_four(*w.format);
#endif
  // One token on AVX-512 gains nothing from one stream, and with wide formats it loses a little.
  const bool one_stream = prefers_one_stream() && (kLanes < 16 || out.count > 1);
  stream_rows(w, first, last, one_stream, [&](MatrixLanes& lanes) {
    lanes.shortens_scales = true;
    F32 totals[kFewTokens];
    sum(lanes, arranged, out.count, totals);
    for (int64_t token = 0; token < out.count; ++token) lanes.store(totals[token], out, token);
  });
}

}  // namespace brazen::cpu::BRAZEN_ISA
