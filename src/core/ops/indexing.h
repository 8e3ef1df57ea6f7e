#pragma once

// Gather and Scatter pair each position of a domain with one element of a table, their first input.
//
// Their list has an entry for each axis of the table, which says where the element's coordinate on
// that axis comes from:
//  - kIndexed: from the next index input, read at the position. A negative index has the axis's
//    length added. If it is then out of range, the op fails, or the position has no element.
//  - an axis of the domain: it is the position's own coordinate there, or 0 if the table's axis has
//    length 1.
// The domain's shape is what those table axes and all the other inputs broadcast to. So `take`,
// `take_along_axis`, NumPy's advanced indexing and a batch axis need no transposes and no aranges.

#include "brazen/indexing.h"
#include "core/graph/op.h"

namespace brazen::op {

inline constexpr int64_t kIndexed = -1;

/// What becomes of a position whose index is out of range.
enum class OutOfRange : int32_t { skipped, error };

/// The first two fields make up one word.
struct IndexingParams {
  int32_t ndim;  ///< Of the domain.
  OutOfRange out_of_range;
  ScatterMode mode;  ///< Gather ignores it.
};

/// Inputs: the table, then the indices, of any integer dtypes. The output has the domain's shape,
/// and is zero where a position has no element.
inline constinit Op kGather{"Gather"};

/// Inputs: the table, updates of its dtype, then the indices. The output is the table with each
/// position's update combined into its element, as if in row-major order. Sums and products of half
/// types are rounded once, from float32. Max and min keep a NaN.
inline constinit Op kScatter{"Scatter"};

/// The domain's shape, from those of all the inputs. Fails if they do not fit the parameters.
Shape indexing_domain(const Op& op, const Params& params, std::span<const Shape> inputs);
/// The same for a kernel.
Shape indexing_domain(const Op& op, const Task& task);

/// For each true element of a boolean input, how many come before it on the last axis. A false one
/// gives the lowest value of the output's dtype, int32 or int64, which is out of range as an index.
/// Fails if a row has more than `limit` true elements.
inline constinit Op kMaskRanks{"MaskRanks"};
struct MaskRanksParams {
  int64_t limit;
};

}  // namespace brazen::op
