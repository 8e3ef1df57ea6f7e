#pragma once

// How reductions and scans share out the work along one axis, and read it.

#include <algorithm>
#include <limits>

#include "core/tensor.h"
#include "cpu/pool.h"
#include "cpu/reduce/combine.h"

namespace brazen::cpu {

/// Elements that are widened at a time. Of the widest type, they fill half a first-level cache.
inline constexpr int64_t kBlockLength = 2048;

struct alignas(64) Block {
  std::byte bytes[kBlockLength * 8];
};

/// One element of any dtype.
struct alignas(8) Slot {
  std::byte bytes[8];
};

/// Gives strided elements in their compute dtype: where they are if possible, or else in `scratch`.
inline const void* read_block(const std::byte* source, Dtype dtype, int64_t count, int64_t stride,
                              Block& scratch) {
  if (stride == 1 && dtype == compute_dtype(dtype)) return source;
  conversion_loops().load[dtype](&scratch, source, 1, count, 0, stride);
  return &scratch;
}

/// The value of `dtype` that leaves others as they are, in the compute dtype.
inline Slot identity_of(op::Combine combine, Dtype dtype) {
  return visit_dtype(dtype, [&]<class T>() {
    using Wide = Computed<T>;
    Wide value(combine == op::Combine::prod ? 1 : 0);
    if (combine != op::Combine::sum && combine != op::Combine::prod) {
      const bool is_high = combine == op::Combine::min;
      if constexpr (std::is_integral_v<T>) {
        value = is_high ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
      } else {
        const float bound = (is_high ? 1 : -1) * std::numeric_limits<float>::infinity();
        value = bound;
        if constexpr (std::is_same_v<T, complex64_t>) {
          if (combine != op::Combine::logsumexp) value.imag(bound);
        }
      }
    }
    Slot slot{};
    std::memcpy(&slot, &value, sizeof(value));
    return slot;
  });
}

/// Cuts a tensor into patches: `piece` entries of `axis` by `width` entries of `column_axis`.
struct Cut {
  /// Without a column axis, a patch is a piece of one line, and vectors run along that.
  static constexpr int kNone = -1;

  int axis;
  int64_t piece;
  int column_axis = kNone;
  int64_t width = 1;

  bool has_columns() const { return column_axis != kNone; }
};

struct Patch {
  const std::byte* source;
  int64_t target;  ///< An offset under the target's strides.
  int64_t length;  ///< Entries of the cut axis.
  int64_t columns;
  int64_t number;  ///< Patches are numbered in row-major order.
};

/// Runs `body(patch)` for every patch of a tensor that is not empty, on the pool. The target's
/// stride on the cut axis steps from one piece to the next.
template <class Body>
void for_each_patch(const Tensor& source, const Strides& target_strides, const Cut& cut,
                    const Body& body) {
  // How each of these moves from one patch to the next.
  enum { kSource, kTarget, kFirstEntry, kFirstColumn };
  Shape grid = source.shape;
  Strides steps[] = {source.strides, target_strides, Strides(grid.size(), 0),
                     Strides(grid.size(), 0)};
  const int64_t length = grid[cut.axis];
  grid[cut.axis] = ceil_div(length, cut.piece);
  steps[kSource][cut.axis] *= cut.piece;
  steps[kFirstEntry][cut.axis] = cut.piece;
  const int64_t columns = cut.has_columns() ? grid[cut.column_axis] : 1;
  if (cut.has_columns()) {
    grid[cut.column_axis] = ceil_div(columns, cut.width);
    steps[kSource][cut.column_axis] *= cut.width;
    steps[kTarget][cut.column_axis] *= cut.width;
    steps[kFirstColumn][cut.column_axis] = cut.width;
  }
  collapse(grid, steps);

  // Folding is cheaper than the elementwise work that the grain is measured in.
  const int64_t cost = std::min(length, cut.piece) * std::min(columns, cut.width) / 2;
  parallel_for(product(grid), grain_for(cost + 8), [&](int64_t begin, int64_t end) {
    const int64_t run = grid.back();
    const int64_t itemsize = source.itemsize();
    const int64_t inner[] = {steps[0].back(), steps[1].back(), steps[2].back(), steps[3].back()};
    Odometer<4> outer({grid.data(), grid.size() - 1},
                      {steps[0].data(), steps[1].data(), steps[2].data(), steps[3].data()},
                      begin / run);
    for (int64_t i = begin % run; begin < end; i = 0, outer.next()) {
      for (; i < run && begin < end; ++i, ++begin) {
        const auto at = [&](int which) { return outer.offset(which) + i * inner[which]; };
        body(Patch{source.data + at(kSource) * itemsize, at(kTarget),
                   std::min(cut.piece, length - at(kFirstEntry)),
                   std::min(cut.width, columns - at(kFirstColumn)), begin});
      }
    }
  });
}

}  // namespace brazen::cpu
