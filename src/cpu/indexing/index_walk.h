#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/indexing.h"
#include "core/tensor.h"

namespace brazen::cpu {

/// Steps through the domain of a Gather or a Scatter, and finds each position's table element.
class IndexWalk {
 public:
  /// The offset of a position whose index is out of range.
  static constexpr int64_t kNoElement = INT64_MIN;

  /// Consecutive positions. Offsets are in elements.
  struct Run {
    int64_t count;
    /// The table offset of each position. If `has_rows()`, there is only the first one's.
    const int64_t* table_offsets;
    int64_t value_offset, value_stride;
  };

  /// `values` has the domain's shape, which is not empty. The indices must outlive the walk.
  IndexWalk(const Params& params, const Tensor& table, const Tensor& values,
            std::span<const Tensor> indices);

  int64_t size() const { return product(shape_); }
  /// Whether the elements of each run lie side by side, in the table and in the values.
  bool has_rows() const { return has_rows_; }
  /// How many positions in a row share one table offset.
  int64_t row_length() const { return has_rows_ ? shape_.back() : 1; }

  /// Calls `visit(run)` for positions [begin, end), in row-major order.
  template <class Visit>
  void for_runs(int64_t begin, int64_t end, const Visit& visit) const {
    walk(begin, end, &visit,
         [](const void* context, const Run& run) { (*static_cast<const Visit*>(context))(run); });
  }

  /// An axis along which no two positions share an element of a row-major table.
  struct Split {
    int axis;
    int64_t length;  ///< 1 if there is no such axis.
    int64_t grain;
  };
  Split disjoint_split() const;
  /// The same walk, over [begin, end) of that axis only.
  IndexWalk part(const Split& split, int64_t begin, int64_t end) const;

 private:
  struct Lookup;
  /// Evenly spaced offsets.
  struct Steps {
    int64_t first, step;
  };
  using AddOffsets = void (*)(const Lookup&, Steps indices, Steps table, int64_t count,
                              int64_t* offsets);
  /// An index input, and the table axis that it indexes.
  struct Lookup {
    const std::byte* data;
    int64_t length, stride;
    AddOffsets add_offsets;
  };
  /// Where the operands are in `strides_` and `origins_`.
  enum Operand : uint8_t { kTable, kValues, kFirstIndex };

  /// Adds one index's part to `offsets`. The first index adds it to `table` instead, to save a
  /// pass.
  template <class T, bool kIsFirst>
  static void add_offsets(const Lookup& lookup, Steps indices, Steps table, int64_t count,
                          int64_t* offsets);
  void walk(int64_t begin, int64_t end, const void* context,
            void (*visit)(const void*, const Run&)) const;

  Shape shape_;
  SmallVector<Strides, 4> strides_;
  Shape origins_;
  SmallVector<Lookup, 2> lookups_;
  bool has_rows_;
};

/// Views of the task's index inputs, which start at `first`. Fails if one is out of range, unless
/// the op skips those.
std::vector<Tensor> checked_indices(const Task& task, int first);

}  // namespace brazen::cpu
