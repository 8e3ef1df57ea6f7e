#pragma once

// Most masks show each query one run of keys. Knowing it, attention skips the tiles outside, and
// does not read the mask for those inside.

#include "cuda/kernels/attention/score_mod.cuh"

namespace brazen::cuda {

/// Gathers the span of what a warp's lanes note, each of its own positions.
struct SpanFinder {
  __forceinline__ explicit SpanFinder(int count) : span{count, 0, count, 0} {}

  /// Bit i stands for position `first` + i.
  __forceinline__ void note(int first, unsigned seen, unsigned unmasked) {
    const auto extend = [=](int& begin, int& end, unsigned bits) {
      if (bits == 0) return;
      begin = min(begin, first + __ffs(bits) - 1);
      end = max(end, first + 32 - __clz(bits));
    };
    extend(span.begin, span.end, seen);
    extend(span.unmasked_begin, span.unmasked_end, unmasked);
    unmasked_count += __popc(unmasked);
  }

  /// Unmasked positions count only if they are one run.
  __forceinline__ Span finish() const {
    Span all = warp_reduce(span, [](Span a, Span b) {
      return Span{min(a.begin, b.begin), max(a.end, b.end), min(a.unmasked_begin, b.unmasked_begin),
                  max(a.unmasked_end, b.unmasked_end)};
    });
    if (warp_sum(unmasked_count) != all.unmasked_end - all.unmasked_begin) all.unmasked_end = 0;
    return all;
  }

  Span span;
  int unmasked_count = 0;
};

/// A warp takes a row of the mask.
template <class Mask>
__global__ __launch_bounds__(kSpanThreads) void find_mask_spans(
    const __grid_constant__ MaskSpanArgs args) {
  constexpr int kPacks = kIs<Mask, Bool> ? 8 : 4;
  constexpr float kHides = kIs<Mask, Bool> ? 0 : -kInfinity, kLeaves = kIs<Mask, Bool> ? 1 : 0;
  const int64_t row = row_number();
  await_inputs();
  if (row >= args.mask.count) return;
  SpanFinder finder(args.mask.length);
  // Whether a key that is left out of the span still has a score, which counts if it has no rival.
  bool has_faint_keys = kIs<Mask, Bool> && args.fill != -kInfinity;
  const auto note = [&](const auto& packs, PackLayout layout) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      unsigned seen = 0, unmasked = 0;
#pragma unroll
      for (int i = 0; i < kPackLength<Mask>; ++i) {
        const float entry = widen(packs[p][i]);
        seen |= (kIs<Mask, Bool> ? entry != kHides : !(entry <= args.negligible)) << i;
        unmasked |= (entry == kLeaves) << i;
        if constexpr (!kIs<Mask, Bool>) has_faint_keys |= entry != kHides;
      }
      finder.note(layout.at(p), seen, unmasked);
    }
  };
  stream_peeled_row<kPacks>(args.mask.start<Mask>(row), args.mask.length, narrow<Mask>(kHides),
                            note);
  Span span = finder.finish();
  const bool are_needed = span.end == 0 || (kIs<Mask, Bool> && !(args.fill <= args.negligible));
  if (__any_sync(kAllLanes, has_faint_keys) && are_needed) {
    span.begin = 0;
    span.end = args.mask.length;
  }
  if (threadIdx.x == 0) args.spans[row] = span;
}

/// What positions `first` to `last` of one side see of the other. `of_mask(span)` is what the
/// mask's spans show of that. The whole warp must call this, after `await_inputs` if there are
/// spans.
template <class Mask>
__forceinline__ Span visible_span(Band band, int first, int last, bool has_spans, auto of_mask) {
  const Span span{band.begin(first), band.end(last), band.begin(last), band.end(first)};
  if constexpr (kIs<Mask, NoMask>) return span;
  if (!has_spans) return {span.begin, span.end, 0, 0};
  const Span mask = of_mask(span);
  // The shuffle tells the compiler that the lanes agree.
  return shuffle_from(Span{max(span.begin, mask.begin), min(span.end, mask.end),
                           max(span.unmasked_begin, mask.unmasked_begin),
                           min(span.unmasked_end, mask.unmasked_end)},
                      0);
}

}  // namespace brazen::cuda
