// Sorting and searching. A partition of short rows is a whole sort.

#include "core/ops/sort.h"

#include <algorithm>

#include "cuda/kernels/sort/args.h"
#include "cuda/reduce/lines.h"
#include "cuda/scan/scan.h"
#include "cuda/sort/argsort.h"
#include "cuda/sort/select.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Up to this many tiles in a row, it is quicker for each block to add up the others' counts than
/// to launch a scan.
constexpr int64_t kFewTiles = 64;
constexpr int kFewestThreads = 128;

void bitonic_sort(Tensor rows, const Tensor& order) {
  const BitonicArgs args{lines_of(rows, rows.ndim() - 1), rule_for(rows.dtype),
                         order.as<uint32_t>(), bits_for(ceil_div(rows.dim(-1), kSortItems))};
  const int lanes = 1 << args.lane_bits, threads = std::max(lanes, kFewestThreads);
  const int64_t item_bytes = rows.itemsize() <= 2 ? 4 : rows.itemsize() + 4;
  launch(kernel("sort/bitonic_sort.cuh", "bitonic_sort", word_of(rows.dtype)),
         {.grid = ceil_div(args.lines.count, threads / lanes),
          .block = threads,
          .shared_bytes = lanes > kWarp ? threads * kSortItems * item_bytes : 0,
          .overlaps = true},
         args);
}

void radix_sort(const Tensor& rows, const Tensor& order) {
  const Dtype word = word_of(rows.dtype);
  const int64_t length = rows.dim(-1), tiles = ceil_div(length, kSortTile);
  const Tensor counts = empty({rows.size() / length, tiles, kDigits}, uint32);
  const int passes = static_cast<int>(rows.itemsize());
  // The indices go back and forth, so as to end in `order`.
  const Tensor spare = passes > 1 ? empty(order.shape, uint32) : Tensor();
  Tensor keys = row_major(rows);
  RadixArgs args{.counts = counts.as<uint32_t>(),
                 .is_summed = tiles > kFewTiles,
                 .rule = rule_for(rows.dtype),
                 .length = length,
                 .tiles = divider_by(tiles)};
  const int64_t blocks = counts.dim(0) * tiles;
  for (int left = passes - 1; left >= 0; --left, args.shift += kDigitBits) {
    Tensor next_keys = left > 0 ? empty(rows.shape, word) : Tensor();
    args.keys = keys.data;
    args.next_keys = next_keys.data;
    args.indices = std::exchange(args.next_indices, (left % 2 == 0 ? order : spare).as<uint32_t>());
    launch(kernel("sort/radix_sort.cuh", "radix_histogram", word), {blocks, kSortThreads, 0, true},
           args);
    if (args.is_summed)
      scan(counts, counts, {.combine = op::Combine::sum, .axis = 1, .inclusive = 1});
    launch(kernel("sort/radix_sort.cuh", "radix_scatter", word),
           {blocks, kSortThreads, radix_shared_bytes(passes), true}, args);
    keys = std::move(next_keys);
  }
}

void argsort_kernel(Task& task) {
  const auto axis = static_cast<int>(task.params<op::ArgSortParams>().axis);
  const int64_t kth = task.params<op::ArgSortParams>().kth;
  const Tensor rows = task.input(0).with_axis_last(axis);
  const bool selects = kth != op::kWholeOrder && rows.dim(-1) > kSortTile;
  const Tensor order = selects ? argpartition_rows(rows, kth) : argsort_rows(rows);
  if (axis + 1 == order.ndim()) return task.alias(order);
  copy(order, task.allocate().with_axis_last(axis));
}

void searchsorted_kernel(Task& task) {
  const Tensor sequences = row_major(task.input(0)), values = row_major(task.input(1));
  launch(
      kernel("sort/search_sorted.cuh", "search_sorted", word_of(values.dtype)),
      {.grid = ceil_div(values.size(), kFewestThreads), .block = kFewestThreads, .overlaps = true},
      SearchArgs{sequences.data, values.data, task.allocate().as<uint32_t>(),
                 rule_for(values.dtype), values.size(), sequences.dim(-1),
                 divider_by(product(dims(values.shape, sequences.ndim() - 1))),
                 task.params<op::SearchSortedParams>().right != 0});
}

const RegisterKernel kArgSort(op::kArgSort, DeviceType::gpu, argsort_kernel);
const RegisterKernel kSearchSorted(op::kSearchSorted, DeviceType::gpu, searchsorted_kernel);

}  // namespace

KeyRule rule_for(Dtype dtype) {
  if (dtype == bool_) return {KeyRule::kBoolean, 0};
  if (is_integer(dtype)) {
    return {KeyRule::kInteger, is_unsigned(dtype) ? 0 : uint64_t{1} << (8 * size_of(dtype) - 1)};
  }
  if (is_half(dtype)) return {KeyRule::kFloat, dtype == float16 ? 0x7c00U : 0x7f80U};
  if (dtype == float64) return {KeyRule::kFloat, uint64_t{0x7ff} << 52};
  return {dtype == complex64 ? KeyRule::kComplex : KeyRule::kFloat, 0x7f800000};
}

Tensor argsort_rows(const Tensor& rows) {
  Tensor order = empty(rows.shape, uint32);
  if (order.size() == 0) return order;
  if (rows.dim(-1) <= kSortTile) {
    bitonic_sort(rows, order);
  } else {
    radix_sort(rows, order);
  }
  return order;
}

}  // namespace brazen::cuda
