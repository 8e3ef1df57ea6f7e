#include "cpu/simd/int8_streaming.h"

namespace brazen::cpu::BRAZEN_ISA {

#ifndef BRAZEN_PORTABLE
SumRows sum_rows_for_four(const quant::Format& format) { return SumRowsTable<4>::find(format); }
#endif

}  // namespace brazen::cpu::BRAZEN_ISA
