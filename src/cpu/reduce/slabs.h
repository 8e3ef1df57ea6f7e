#pragma once

// Fused reductions run the unfused kernels on one slab of an array at a time, so that what passes
// between them stays in the second-level cache. Slabs depend on shapes alone, and not on threads.

#include <algorithm>
#include <vector>

#include "core/tensor.h"
#include "cpu/pool.h"

namespace brazen::cpu {

/// Of one array's part. A few of these fit in any second-level cache.
inline constexpr int64_t kSlabBytes = 1 << 17;

/// Whether fusion gains, if the widest values that it would not store have this size. Narrow types
/// spend their time on conversions until they outgrow the last cache.
inline bool repays_slabs(const Shape& whole, int64_t itemsize) {
  constexpr int64_t kFewestNarrow = 1 << 23;
  return itemsize >= 4 || product(whole) >= kFewestNarrow;
}

/// A box in an array.
struct Slab {
  /// The box's part of a tensor that broadcasts to the array.
  Tensor of(const Tensor& tensor) const { return part(tensor, first, shape); }

  static Tensor part(const Tensor& tensor, const Shape& first, const Shape& lengths) {
    Tensor part{tensor.dtype, tensor.shape, tensor.strides, tensor.data, {}};
    for (size_t axis = 0, own = first.size() - tensor.ndim(); own < first.size(); ++axis, ++own) {
      if (tensor.shape[axis] == 1) continue;
      part.data += first[own] * tensor.strides[axis] * tensor.itemsize();
      part.shape[axis] = std::min(lengths[own], tensor.shape[axis]);
    }
    return part;
  }

  Shape number;  ///< Along each axis.
  Shape first, shape;
};

/// Memory that one thread uses for slab after slab, so that it stays in that core's cache.
class SlabMemory {
 public:
  /// Row-major. It takes the place of the last tensor with that number.
  Tensor tensor(size_t number, const Shape& shape, Dtype dtype) {
    if (number >= buffers_.size()) buffers_.resize(number + 1);
    Buffer& buffer = buffers_[number];
    const int64_t bytes = product(shape) * size_of(dtype);
    if (!buffer || buffer.bytes() < bytes) buffer = Buffer::allocate(bytes);
    return Tensor::wrap(buffer.data(), shape, dtype);
  }

 private:
  std::vector<Buffer> buffers_;
};

class Slabs {
 public:
  /// For a shape that is not empty, and is reduced along the sorted `axes`. A slab has about `room`
  /// elements.
  Slabs(const Shape& whole, const Shape& axes, int64_t room)
      : grid(whole), whole_(whole), box_(whole) {
    // A slab this deep leaves partial results that are small beside the array.
    constexpr int64_t kDepth = 16, kVector = 16;
    for (auto axis = std::ssize(whole); axis-- > 0;) {
      int64_t depth = 1;
      for (const int64_t reduced : axes) depth *= reduced < axis ? whole[reduced] : 1;
      if (std::ranges::binary_search(axes, axis)) depth = 1;
      const int64_t most = std::max<int64_t>(room / std::min(depth, kDepth), 1);
      box_[axis] = ceil_div(whole[axis], ceil_div(whole[axis], most));
      if (axis + 1 == std::ssize(whole)) {
        box_[axis] = std::min(round_up(box_[axis], kVector), whole[axis]);
      }
      grid[axis] = ceil_div(whole[axis], box_[axis]);
      room /= box_[axis];
    }
  }

  /// Runs `body(slab, memory)` for each, on the pool.
  void for_each(auto body) const {
    std::vector<SlabMemory> memories(thread_count());
    parallel_for(product(grid), 1, [&](int64_t begin, int64_t end) {
      Slab slab{grid, grid, grid};
      for (int64_t index = begin; index < end; ++index) {
        int64_t rest = index;
        for (size_t axis = grid.size(); axis-- > 0; rest /= grid[axis]) {
          slab.number[axis] = rest % grid[axis];
          slab.first[axis] = slab.number[axis] * box_[axis];
          slab.shape[axis] = std::min(box_[axis], whole_[axis] - slab.first[axis]);
        }
        body(slab, memories[thread_index()]);
      }
    });
  }

  Shape grid;  ///< How many there are along each axis.

 private:
  Shape whole_, box_;
};

}  // namespace brazen::cpu
