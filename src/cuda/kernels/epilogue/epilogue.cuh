#pragma once

// How a product finishes. A kernel takes an epilogue as a template parameter, makes it from
// (EpilogueArgs, row, column) for its tile's corner, and calls it with (row, column, sums) counted
// from there. `sums` is a Pack of neighbours in a row, and may lie outside the output.
//
// An epilogue is a chain of steps that ends in a Store, such as Addmm<Store<Half>>.

#include "cuda/kernels/epilogue/args.h"
#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

/// Rounds to T, and stores what lies inside the output, at any alignment.
template <class T>
class Store {
 public:
  using Element = T;

  Store(const EpilogueArgs& args, int64_t row, int64_t column)
      : start_(static_cast<T*>(args.out) + row * args.stride + column),
        stride_(args.stride),
        rows_(args.rows - row),
        columns_(min(args.columns - column, int64_t{1} << 30)) {}

  bool has(int64_t row, int column) const { return row < rows_ && column < columns_; }

  /// The column is a multiple of kCount.
  template <class Sum, int kCount>
  __forceinline__ void operator()(int64_t row, int column, const Pack<Sum, kCount>& sums) const {
    if (!has(row, column)) return;
    T* const to = start_ + row * stride_;
    const Pack<T, kCount> pack = narrow_pack<T>(sums);
    // This test is the same for the whole tile, so it is made once.
    if ((columns_ | stride_) % kCount == 0 && is_aligned<alignof(Pack<T, kCount>)>(start_)) {
      // With an address that counts elements, NVRTC 13.0 splits the store into single words.
      auto* const place = reinterpret_cast<Pack<T, kCount>*>(to) + unsigned(column) / kCount;
      return store_pack(reinterpret_cast<T*>(place), pack);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column + i < columns_) to[column + i] = pack[i];
    }
  }

 private:
  T* start_;
  int64_t stride_, rows_;
  int columns_;
};

/// alpha * sums + beta * addend.
template <class Next>
class Addmm : public Next {
  using T = typename Next::Element;

 public:
  Addmm(const EpilogueArgs& args, int64_t row, int64_t column)
      : Next(args, row, column), args_(args), first_(offset(row, column)) {}

  template <class Sum, int kCount>
  __forceinline__ void operator()(int64_t row, int column, Pack<Sum, kCount> sums) const {
    const T* const addend = static_cast<const T*>(args_.addend);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums[i] = sums[i] * narrow<Sum>(args_.alpha);
      if (addend != nullptr && this->has(row, column + i))
        sums[i] =
            sums[i] + narrow<Sum>(args_.beta) * widen(addend[first_ + offset(row, column + i)]);
    }
    Next::operator()(row, column, sums);
  }

 private:
  int64_t offset(int64_t row, int64_t column) const {
    return row * args_.addend_strides[0] + column * args_.addend_strides[1];
  }

  EpilogueArgs args_;
  int64_t first_;
};

}  // namespace brazen::cuda
