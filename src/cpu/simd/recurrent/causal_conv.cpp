// One step of the causal convolution, with a channel in each lane.

#include "cpu/recurrent/kernels.h"
#include "cpu/simd/base/math.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class T>
void convolve(const ConvRow row, int64_t channels, T* out) {
  for_each_vector(channels, [&](auto at) BRAZEN_INLINE_LAMBDA {
    F32 sum = row.bias == nullptr ? F32{} : at.get(reinterpret_cast<const T*>(row.bias));
    const float* weights = row.weights;
    for (const std::byte* input : row.inputs) {
      sum = fma(at.get(reinterpret_cast<const T*>(input)), at.get(weights), sum);
      weights += row.weight_stride;
    }
    at.put(out, row.silu ? sum * sigmoid(sum) : sum);
  });
}

void convolve_row(const ConvRow& row, int64_t channels, std::byte* out) {
  visit_float(row.dtype, [&]<class T>() { convolve(row, channels, reinterpret_cast<T*>(out)); });
}

}  // namespace

constinit const CausalConvKernels causal_conv_kernels{convolve_row};

}  // namespace brazen::cpu::BRAZEN_ISA
