#include "cpu/simd/int8_streaming.h"

#include "cpu/simd/int8_outliers.h"

namespace brazen::cpu::BRAZEN_ISA {

SumRows sum_rows_for_one(const quant::Format& format) { return SumRowsTable<1>::find(format); }

F32 sum_outliers(MatrixLanes& lanes, std::span<const Outlier> outliers) {
  const quant::Format& format = *lanes.matrix->format;
  const Unpacker& unpacker = unpacker_for_products(format);
  lanes.shortens_scales = true;
  lanes.prefetch_rows_on(0);
  Unpacked group;
  F32 sum{};
  int64_t first = -format.group_size;
  for (const Outlier& outlier : outliers) {
    if (outlier.code >= first + format.group_size) {
      first = outlier.code & -int64_t{format.group_size};
      unpacker.unpack(lanes, first, format.group_size, group);
    }
    sum = add_outlier(sum, group, unpacker.coding, first, outlier);
  }
  return sum;
}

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
  const OutlierLists outliers(w, arranged, out.count);
  stream_rows(w, first, last, one_stream, [&](MatrixLanes& lanes) {
    lanes.shortens_scales = true;
    F32 totals[kFewTokens];
    sum(lanes, arranged, out.count, totals);
    for (int64_t token = 0; token < out.count; ++token) {
      if (!outliers[token].empty()) totals[token] += sum_outliers(lanes, outliers[token]);
      lanes.store(totals[token], out, token);
    }
  });
}

}  // namespace brazen::cpu::BRAZEN_ISA
