// Reductions. Each pass folds pieces of one axis, whose lengths are fixed, until one value is left.
// So sums form a tree, whose error grows with its depth, and threads change nothing.

#include "cpu/reduce/reduce.h"

#include <algorithm>
#include <cmath>

#include "core/ops/arrangement.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/dense/patches.h"

namespace brazen::cpu {
namespace {

using op::Arrangement;
using op::Combine;

/// Entries that one pass folds: along a line, where vector lanes share them, and across rows.
constexpr int64_t kLinePiece = 8 * kBlockLength;
constexpr int64_t kRowPiece = 128;
/// Fewer elements than this are not worth a call of a vector loop.
constexpr int64_t kShortRun = 16;

/// Vectors run along the axis, unless another is closer in memory or the axis is too short.
Cut cut_for(const Tensor& values, int axis) {
  int other = values.ndim() - 1;
  while (other >= 0 && (other == axis || values.shape[other] == 1)) --other;
  const int64_t columns = other >= 0 ? values.shape[other] : 0;
  const bool is_short = values.shape[axis] < kShortRun;
  if (other > axis && (is_short || columns >= kShortRun / 2)) {
    return {axis, kRowPiece, other, kBlockLength};
  }
  // These columns are gathered once for each entry, so they must stay in the cache.
  if (is_short && columns >= kShortRun) return {axis, kRowPiece, other, kBlockLength / 8};
  return {axis, kLinePiece};
}

/// One pass: gives row-major values of the compute dtype, with an entry for each piece.
Tensor fold_pieces(Combine combine, const Tensor& values, int axis) {
  const Cut cut = cut_for(values, axis);
  const Dtype dtype = values.dtype;
  Shape shape = values.shape;
  shape[axis] = ceil_div(shape[axis], cut.piece);
  Tensor totals = Tensor::empty(shape, compute_dtype(dtype));
  const int64_t stride = values.strides[axis];
  const int64_t step = stride * values.itemsize();

  if (cut.has_columns()) {
    const BlockLoop loop = loop_for(kCombineFunctions[static_cast<int>(combine)], dtype);
    const int64_t column_stride = values.strides[cut.column_axis];
    for_each_patch(values, totals.strides, cut, [&](const Patch& patch) {
      Block scratch;
      void* total = totals.data + patch.target * totals.itemsize();
      conversion_loops().load[dtype](total, patch.source, 1, patch.columns, 0, column_stride);
      for (int64_t i = 1; i < patch.length; ++i) {
        const void* row =
            read_block(patch.source + i * step, dtype, patch.columns, column_stride, scratch);
        loop(total, total, row, nullptr, patch.columns);
      }
    });
    return totals;
  }

  const auto fold = reduction_loops().combine[static_cast<int>(combine)][totals.dtype].fold;
  const Slot identity = identity_of(combine, dtype);
  const bool is_wide = totals.itemsize() == sizeof(Slot);
  for_each_patch(values, totals.strides, cut, [&](const Patch& patch) {
    Block scratch;
    void* total = totals.data + patch.target * totals.itemsize();
    is_wide ? std::memcpy(total, &identity, 8) : std::memcpy(total, &identity, 4);
    for (int64_t i = 0; i < patch.length; i += kBlockLength) {
      const int64_t count = std::min(kBlockLength, patch.length - i);
      fold(total, read_block(patch.source + i * step, dtype, count, stride, scratch), count);
    }
  });
  return totals;
}

/// Gives fresh row-major values of the compute dtype, in which the reduced axes have length 1.
Tensor fold_axes(Combine combine, const Arrangement& arranged) {
  Tensor values = arranged.values;
  if (values.size() == 0 || arranged.reduced.empty()) {
    Shape shape = values.shape;
    for (const int axis : arranged.reduced) shape[axis] = 1;
    Tensor totals = Tensor::empty(shape, compute_dtype(values.dtype));
    const Slot identity = identity_of(combine, values.dtype);
    if (values.size() == 0) values = Tensor::wrap(&identity, {}, totals.dtype).broadcast_to(shape);
    convert(values, totals);
    return totals;
  }
  while (true) {
    // The longest axis goes first, since it leaves the least.
    const int axis =
        *std::ranges::max_element(arranged.reduced, {}, [&](int i) { return values.shape[i]; });
    if (values.shape[axis] == 1) return values;
    values = fold_pieces(combine, values, axis);
  }
}

/// Computes again, from shrunken values, the means whose sums may have overflowed.
template <class T>
void mend_means(const Arrangement& arranged, const Tensor& results, int64_t count) {
  constexpr int64_t kShrink = int64_t{1} << 62;
  const std::span means(results.as<T>(), results.size());
  if (count < 2 || std::ranges::all_of(means, [](T mean) { return std::isfinite(mean); })) return;
  Arrangement shrunken = arranged;
  shrunken.values = Tensor::empty(arranged.values.shape, results.dtype);
  convert(arranged.values, shrunken.values);
  divide_in_place(shrunken.values, kShrink);
  const Tensor totals = fold_axes(Combine::sum, shrunken);
  for (size_t i = 0; i < means.size(); ++i) {
    if (!std::isfinite(means[i])) means[i] = totals.as<T>()[i] / T(count) * T(kShrink);
  }
}

void deliver(Task& task, const Arrangement& arranged, const Tensor& results) {
  const Tensor laid_out = results.view(task.output().shape, arranged.result_strides);
  if (laid_out.dtype == task.output().dtype && laid_out.is_row_major()) {
    task.alias(laid_out.view(laid_out.shape, row_major_strides(laid_out.shape)));
  } else {
    convert(laid_out, task.allocate());
  }
}

Tensor combine_axes(Combine combine, const Arrangement& arranged) {
  const bool is_mean = combine == Combine::mean;
  Tensor totals = fold_axes(is_mean ? Combine::sum : combine, arranged);
  if (is_mean) {
    const int64_t count = arranged.values.size() / totals.size();
    divide_in_place(totals, count);
    if (totals.dtype == float32) mend_means<float>(arranged, totals, count);
    if (totals.dtype == float64) mend_means<double>(arranged, totals, count);
  }
  return totals;
}

void reduce_kernel(Task& task) {
  const Arrangement arranged(task.input(0), task.params());
  deliver(task, arranged, combine_axes(task.params<op::ReduceParams>().combine, arranged));
}

/// Finds where on `axis` each of `extremes` first occurs.
void locate(const Tensor& values, int axis, const Tensor& extremes, const Tensor& indices) {
  const SearchLoops& search = reduction_loops().search[extremes.dtype];
  const int64_t stride = values.strides[axis];
  const int64_t step = stride * values.itemsize();
  Cut cut = cut_for(values, axis);
  cut.piece = values.shape[axis];
  for_each_patch(values, indices.strides, cut, [&](const Patch& patch) {
    Block scratch;
    const void* extreme = extremes.data + patch.target * extremes.itemsize();
    uint32_t* index = indices.as<uint32_t>() + patch.target;
    std::fill_n(index, patch.columns, 0);
    if (cut.has_columns()) {
      for (int64_t i = patch.length; i-- > 0;) {
        const void* row = read_block(patch.source + i * step, values.dtype, patch.columns,
                                     values.strides[cut.column_axis], scratch);
        search.mark(index, row, extreme, patch.columns, i);
      }
      return;
    }
    for (int64_t i = 0; i < patch.length; i += kBlockLength) {
      const int64_t count = std::min(kBlockLength, patch.length - i);
      const void* block = read_block(patch.source + i * step, values.dtype, count, stride, scratch);
      if (const int64_t found = search.find(block, count, extreme); found < count) {
        *index = i + found;
        return;
      }
    }
  });
}

void arg_reduce_kernel(Task& task) {
  const bool is_max = task.params<op::ReduceParams>().combine == Combine::max;
  const Arrangement arranged(task.input(0), task.params());
  if (arranged.reduced.empty()) return fill_zeros(task.allocate());
  const Tensor extremes = fold_axes(is_max ? Combine::max : Combine::min, arranged);
  const Tensor indices = Tensor::empty(extremes.shape, uint32);
  locate(arranged.values, arranged.reduced[0], extremes, indices);
  deliver(task, arranged, indices);
}

const RegisterKernel kReduce(op::kReduce, DeviceType::cpu, reduce_kernel);
const RegisterKernel kArgReduce(op::kArgReduce, DeviceType::cpu, arg_reduce_kernel);

}  // namespace

void divide_in_place(const Tensor& totals, int64_t divisor) {
  const BlockLoop divide = loop_for(scalar::Function::divide, totals.dtype);
  Slot value;
  conversion_loops().cast[int64][totals.dtype](&value, &divisor, nullptr, nullptr, 1);
  Block divisors;
  read_block(value.bytes, totals.dtype, std::min(kBlockLength, totals.size()), 0, divisors);
  parallel_for(totals.size(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kBlockLength) {
      void* block = totals.data + i * totals.itemsize();
      divide(block, block, &divisors, nullptr, std::min(kBlockLength, end - i));
    }
  });
}

Tensor reduce(Combine combine, const Tensor& values, const Shape& axes) {
  const Arrangement arranged(values, axes, true);
  Shape shape = values.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  return combine_axes(combine, arranged).view(shape, arranged.result_strides);
}

}  // namespace brazen::cpu
