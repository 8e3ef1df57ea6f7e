#pragma once

// The one place that knows how keys and values are stored.

#include "cuda/kernels/attention/tile.cuh"

namespace brazen::cuda {

/// The rows of one head, read in place from a strided cache.
template <class T, int kThreads>
struct HeadRows {
  /// Starts to copy positions [begin, end), with zeros after them.
  __forceinline__ void load(auto tile, int begin, int end) const {
    tile.template fill<kThreads>([&](int i) { return data + (begin + i) * stride; }, end - begin,
                                 width);
  }

  template <int kMostColumns>
  __forceinline__ void prefetch(int position) const {
#pragma unroll
    for (int at = 0; at < kMostColumns; at += 128 / sizeof(T)) {
      if (at < width) prefetch_line(data + position * stride + at);
    }
  }

  const T* data;
  int64_t stride;
  int width;
};

/// A pair's keys, and its values from `column` on.
template <class T, int kThreads>
struct KeyValues {
  __forceinline__ KeyValues(const AttentionArgs& args, int batch, int head, int column)
      : keys{args.k.row<T>(batch, head, 0), args.k.position_stride, args.key_width},
        values{args.v.row<T>(batch, head, 0) + column, args.v.position_stride,
               args.value_width - column} {}

  HeadRows<T, kThreads> keys, values;
};

}  // namespace brazen::cuda
