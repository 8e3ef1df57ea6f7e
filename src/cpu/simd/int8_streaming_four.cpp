#include "cpu/simd/int8_streaming.h"

namespace brazen::cpu::BRAZEN_ISA {

#if BRAZEN_LANES > 4
SumRows sum_rows_for_four(const quant::Format& format) { return SumRowsTable<4>::find(format); }
#endif

}  // namespace brazen::cpu::BRAZEN_ISA
