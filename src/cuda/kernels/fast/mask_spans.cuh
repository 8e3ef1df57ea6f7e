#pragma once

// Most masks show each query one run of keys. Knowing it, attention skips the tiles outside, and
// does not read the mask for those inside.

#include "cuda/kernels/fast/attention_args.h"
#include "cuda/kernels/fast/rows.cuh"

namespace brazen::cuda {

/// Gathers the span of what a warp's lanes note, each of its own positions.
class SpanFinder {
 public:
  __forceinline__ explicit SpanFinder(int count) : span_{count, 0, count, 0} {}

  /// Bit i stands for position `first` + i.
  __forceinline__ void note(int first, unsigned seen, unsigned plain) {
    const auto extend = [=](int& begin, int& end, unsigned bits) {
      if (bits == 0) return;
      begin = min(begin, first + __ffs(bits) - 1);
      end = max(end, first + 32 - __clz(bits));
    };
    extend(span_.begin, span_.end, seen);
    extend(span_.plain_begin, span_.plain_end, plain);
    plain_count_ += __popc(plain);
  }

  /// Plain positions count only if they are one run.
  __forceinline__ MaskSpan finish() const {
    MaskSpan all = warp_reduce(span_, [](MaskSpan a, MaskSpan b) {
      return MaskSpan{min(a.begin, b.begin), max(a.end, b.end), min(a.plain_begin, b.plain_begin),
                      max(a.plain_end, b.plain_end)};
    });
    if (warp_sum(plain_count_) != all.plain_end - all.plain_begin) all.plain_end = 0;
    return all;
  }

 private:
  MaskSpan span_;
  int plain_count_ = 0;
};

/// A warp takes a row of the mask.
template <class Mask>
__global__ __launch_bounds__(kSpanThreads) void find_mask_spans(
    const __grid_constant__ MaskSpanArgs args) {
  const int64_t row = thread_number() / kWarp;
  await_inputs();
  if (row >= args.rows) return;
  SpanFinder finder(args.keys);
  const auto note = [&]<int kWidth>(int64_t at, const Pack<float, kWidth>& values) {
    unsigned seen = 0, plain = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      seen |= (values[i] != (kIs<Mask, Bool> ? 0 : -kInfinity)) << i;
      plain |= (values[i] == (kIs<Mask, Bool> ? 1 : 0)) << i;
    }
    finder.note(at, seen, plain);
  };
  visit_row(args.mask.row<Mask>(row), args.keys, {threadIdx.x % kWarp, kWarp}, true, note);
  const MaskSpan span = finder.finish();
  if (threadIdx.x % kWarp == 0) args.spans[row] = span;
}

}  // namespace brazen::cuda
