#pragma once

// How keys and values that are stored as plain numbers get to shared memory.

#include "cuda/kernels/attention/tile.cuh"

namespace brazen::cuda {

/// The rows of one head, read in place from a strided cache.
template <class T, int kThreads>
struct HeadRows {
  __forceinline__ HeadRows(const HeadTensor& tensor, int batch, int head, int columns,
                           int first_column = 0)
      : data(tensor.row<T>(batch, head, 0) + first_column),
        stride(tensor.position_stride),
        width(columns - first_column) {}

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

}  // namespace brazen::cuda
