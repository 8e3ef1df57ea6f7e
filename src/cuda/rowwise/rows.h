#pragma once

// What the launchers of the row-wise ops share.

#include <forward_list>

#include "cuda/kernels/rowwise/args.h"
#include "cuda/reduce/lines.h"

namespace brazen::cuda {

/// Keeps the copies that a launch's arguments point to. Most launches need none, and pay nothing.
class Temporaries {
 public:
  const Tensor& keep(Tensor tensor) { return tensors_.emplace_front(std::move(tensor)); }

 private:
  std::forward_list<Tensor> tensors_;
};

/// The lines along the last axis. `tensor` becomes a copy if they are not dense.
Lines dense_rows(Tensor& tensor);

/// The integers of a host scalar, or of a tensor in row-major order.
RowIntegers integers_of(const Tensor& tensor, Temporaries& temporaries);

/// A launch in which a row has part of a warp or a whole block. Its threads take about `packs_each`
/// packs, unless the rows are too few to fill the GPU.
Launch launch_for_rows(int64_t rows, int64_t packs, int64_t packs_each);

}  // namespace brazen::cuda
