// One step of the causal convolution, with a channel in each lane.

#include "cpu/recurrent/kernels.h"
#include "cpu/simd/base/math.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class T>
void convolve(const ConvRow row, int64_t channels, T* out) {
  const auto input = [&](int64_t tap) { return reinterpret_cast<const T*>(row.inputs[tap]); };
  for_each_vector(channels, [&](auto at) BRAZEN_INLINE_LAMBDA {
    F32 sum = row.bias == nullptr ? F32{} : at.get(reinterpret_cast<const T*>(row.bias));
    if (row.weight_stride == 0) {
      const T* stored = reinterpret_cast<const T*>(row.weights) + at.at * ConvRow::kStoredTaps;
      const auto low = deinterleave(widen(stored), widen(stored + kLanes));
      const auto high = deinterleave(widen(stored + 2 * kLanes), widen(stored + 3 * kLanes));
      const auto even = deinterleave(low.first, high.first);
      const auto odd = deinterleave(low.second, high.second);
      sum = fma(at.get(input(1)), odd.first, fma(at.get(input(0)), even.first, sum));
      sum = fma(at.get(input(3)), odd.second, fma(at.get(input(2)), even.second, sum));
    } else {
      const auto* weights = reinterpret_cast<const float*>(row.weights);
      for (int64_t tap = 0; tap < std::ssize(row.inputs); ++tap) {
        sum = fma(at.get(input(tap)), at.get(weights + tap * row.weight_stride), sum);
      }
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
