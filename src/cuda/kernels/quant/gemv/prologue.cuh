#pragma once

// How a gemv reads x. A kernel takes a prologue as a template parameter. All threads of a block
// make it together, after `await_inputs`, so it may reduce over the block's tokens as a norm must.
// `load` only starts a load, and the values pass through `finish` when they are needed.

#include "cuda/kernels/quant/gemv/args.h"
#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

/// Gives x as it is.
template <class T>
class LoadX {
 public:
  using Element = T;

  LoadX(const PrologueArgs& args, const void* x, int tokens)
      : x_(static_cast<const T*>(x)), stride_(args.stride), tokens_(tokens) {}
  LoadX(const auto& args, const auto& job) : LoadX(args.prologue, job.x, job.tokens) {}

  /// Comes before `await_inputs`.
  static void prefetch(const auto& /*args*/) {}

  /// The column is a multiple of kCount. A token past the last repeats the last.
  template <int kCount>
  Pack<T, kCount> load(int token, int64_t column) const {
    return load_pack<kCount>(x_ + min(token, tokens_ - 1) * stride_ + column);
  }
  template <int kCount>
  Pack<T, kCount> finish(const Pack<T, kCount>& values, int /*token*/, int64_t /*column*/) const {
    return values;
  }

 private:
  const T* x_;
  int64_t stride_;
  int tokens_;
};

}  // namespace brazen::cuda
