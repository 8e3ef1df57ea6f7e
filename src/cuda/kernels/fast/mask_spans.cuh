#pragma once

// Most masks show each query one run of keys. Knowing it, attention skips the tiles outside, and
// does not read the mask for those inside.

#include "cuda/kernels/fast/attention_args.h"
#include "cuda/kernels/fast/rows.cuh"

namespace brazen::cuda {

/// A warp takes a row of the mask.
template <class Mask>
__global__ __launch_bounds__(kSpanThreads) void find_mask_spans(
    const __grid_constant__ MaskSpanArgs args) {
  const int64_t row = thread_number() / kWarp;
  await_inputs();
  if (row >= args.rows) return;
  KeySpan span{args.keys, 0, args.keys, 0};
  int plain_count = 0;
  const auto note = [&]<int kWidth>(int64_t at, const Pack<float, kWidth>& values) {
    unsigned seen = 0, plain = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      seen |= (values[i] != (kIs<Mask, Bool> ? 0 : -kInfinity)) << i;
      plain |= (values[i] == (kIs<Mask, Bool> ? 1 : 0)) << i;
    }
    const auto extend = [key = static_cast<int>(at)](int& begin, int& end, unsigned bits) {
      if (bits == 0) return;
      begin = min(begin, key + __ffs(bits) - 1);
      end = max(end, key + 32 - __clz(bits));
    };
    extend(span.begin, span.end, seen);
    extend(span.plain_begin, span.plain_end, plain);
    plain_count += __popc(plain);
  };
  visit_row(args.mask.row<Mask>(row), args.keys, {threadIdx.x % kWarp, kWarp}, true, note);

  span = warp_reduce(span, [](KeySpan a, KeySpan b) {
    return KeySpan{min(a.begin, b.begin), max(a.end, b.end), min(a.plain_begin, b.plain_begin),
                   max(a.plain_end, b.plain_end)};
  });
  if (warp_sum(plain_count) != span.plain_end - span.plain_begin) span.plain_end = 0;
  if (threadIdx.x % kWarp == 0) args.spans[row] = span;
}

}  // namespace brazen::cuda
