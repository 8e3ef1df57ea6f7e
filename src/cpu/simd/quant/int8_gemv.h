#pragma once

// The parts of the interleaved gemv that the rowwise one uses too.

#include "cpu/simd/quant/dot.h"

namespace brazen::cpu::BRAZEN_LEVEL {

/// Sums whole rows for each of a job's tokens, but for their outliers.
using SumRows = void (*)(RowGroup& rows, const std::byte* packed, int64_t tokens, F32* totals);
SumRows sum_rows_for(const MatmulJob& job);
/// Adds the outliers' terms to those totals, and runs the epilogue. The rows have just been read.
void finish_gemv(const MatmulJob& job, const OutlierLists& outliers, RowGroup& rows, F32* totals);

}  // namespace brazen::cpu::BRAZEN_LEVEL
