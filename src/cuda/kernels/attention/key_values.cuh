#pragma once

// Where keys and values lie, and how those that are stored as plain numbers get to shared memory.

#include "cuda/kernels/attention/tile.cuh"

namespace brazen::cuda {

/// The rows of one head of a strided cache, by position. paged_table.cuh has those of a pool.
template <class T>
struct StridedRows {
  const T* operator[](int position) const { return data + position * stride; }

  const T* data;
  int64_t stride;
};

template <class T>
__forceinline__ StridedRows<T> rows_of_head(const AttentionArgs&, const HeadTensor& tensor,
                                            int batch, int head, int first_column) {
  return {tensor.row<T>(batch, head, 0) + first_column, tensor.position_stride};
}

/// Reads `width` columns of such rows in place.
template <class Rows, int kThreads>
struct HeadRows {
  /// Says that the first `load` is near. Copies need no warning.
  void expect(int, int) const {}

  /// Starts to copy positions [begin, end), with zeros after them.
  __forceinline__ void load(auto tile, int begin, int end) const {
    tile.template fill<kThreads>([&](int i) { return rows[begin + i]; }, end - begin, width);
  }

  template <int kMostColumns>
  __forceinline__ void prefetch(int position) const {
    const auto* row = rows[position];
#pragma unroll
    for (int at = 0; at < kMostColumns; at += 128 / sizeof(*row)) {
      if (at < width) prefetch_line(row + at);
    }
  }

  Rows rows;
  int width;
};

}  // namespace brazen::cuda
