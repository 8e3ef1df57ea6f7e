#pragma once

#include "cuda/kernels/threads.cuh"
#include "quant/encode_streams.h"

namespace brazen::cuda {

/// The range of a group that some lanes share, with kStreamCodes values each. Of two zeros the
/// earlier is kept, as on the CPU. The whole warp must call this.
__forceinline__ quant::Range shared_range(const float* values, int lanes) {
  quant::Extremes own = quant::extremes_of(values, quant::kStreamCodes);
  for (int mask = 1; mask < lanes; mask *= 2) own.add(shuffle_xor(own, mask));
  return shuffle_words(own.range(),
                       [=](uint32_t word) { return __shfl_sync(kAllLanes, word, 0, lanes); });
}

}  // namespace brazen::cuda
