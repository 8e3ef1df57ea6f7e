// Scans, which read and write each element once, and the ranks of a mask, which are one.

#include <algorithm>

#include "core/ops/indexing.h"
#include "core/ops/reduce_tasks.h"
#include "cuda/device/allocator.h"
#include "cuda/device/faults.h"
#include "cuda/kernels/reduce/scan_args.h"
#include "cuda/launch/launch.h"
#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::Combine;

/// The fewest threads across a strip, as exponents: a cache line of packs, or a warp of elements.
constexpr int kPackedStripBits = 3, kPlainStripBits = 5;

/// A small scan waits on its threads, not on memory, so its runs shrink until it has this many
/// tiles: as many as one level of a look-back covers.
constexpr int64_t kFewTiles = kWarp;

/// A type of running.cuh, and what goes with it.
struct Scanner {
  std::string type;
  int64_t state_bytes;
  bool needs_complex_math = false;

  std::string_view header(std::string_view plain) const {
    return needs_complex_math ? "reduce/scan_complex.cuh" : plain;
  }
};

Scanner scanner_for(Combine combine, Dtype dtype) {
  // As on the CPU, a long float32 sum keeps its small terms, and a product has room to recover.
  if (combine == Combine::prod && is_inexact(dtype)) {
    return {instance_of("RunningProduct", dtype, dtype == complex64 ? dtype : float64), 16};
  }
  const std::string op = combiner(combine, dtype, size_of(dtype));
  if (combine == Combine::sum && dtype == float32) return {instance_of("Running", op, float64), 8};
  return {instance_of("Running", op), std::max<int64_t>(size_of(dtype), 4),
          combine == Combine::logsumexp && dtype == complex64};
}

/// Prepares for `lines` lines, each of `width` columns and `tiles` tiles.
Buffer link(TileChain& chain, const Scanner& scanner, int64_t lines, int64_t width, int64_t tiles) {
  chain.tiles = divider_by(tiles);
  if (tiles == 1) return {};
  chain.radix_bits = bits_for(std::min<int64_t>(kScanThreads / width, kWarp));
  for (int64_t count = tiles; count > 1; count = ceil_div(count, int64_t{1} << chain.radix_bits)) {
    chain.nodes += count;
  }
  const int64_t words = kChainHeadWords + lines * width * chain.nodes * scanner.state_bytes / 4;
  if (words <= kStandingWords && lines * tiles <= gpu().processors) return {};
  Buffer memory = allocate_zeros(words * 8);
  chain.words = reinterpret_cast<uint64_t*>(memory.data());
  return memory;
}

void scan_rows(const Scanner& scanner, ScanArgs args, int64_t itemsize) {
  const int pack = pack_length(itemsize);
  args.run_bits = std::min(bits_for(ceil_div(args.size, kFewTiles * kScanThreads * pack)),
                           bits_for(kScanPacks));
  const int64_t capacity = kScanThreads * pack << args.run_bits, rows = args.size / args.length;
  const int64_t segment = std::min(args.length, capacity), pieces = ceil_div(args.length, capacity);
  // A multiple of a pack of rows keeps every tile aligned.
  const int64_t fitting = capacity / segment;
  const int64_t rows_in_tile = fitting > pack ? fitting / pack * pack : fitting;
  args.segment = divider_by(segment);
  args.tile = static_cast<int>(rows_in_tile * segment);
  const Buffer chain = link(args.chain, scanner, rows, 1, pieces);
  launch(kernel(scanner.header("reduce/scan_rows.cuh"), "scan_rows", scanner.type),
         {.grid = ceil_div(rows, rows_in_tile) * pieces, .block = kScanThreads, .overlaps = true},
         args);
}

void scan_columns(const Scanner& scanner, ScanArgs args, int64_t columns, int pack) {
  const int64_t packs = args.size / args.length / pack;
  const int64_t runs = ceil_div(args.length, scan_run(pack));
  const int narrowest =
      std::min(pack == 1 ? kPlainStripBits : kPackedStripBits, bits_for(columns / pack));
  args.lane_bits = std::max(bits_for(kScanThreads) - bits_for(runs), narrowest);
  args.row_packs = divider_by(columns / pack);
  args.strips = divider_by(ceil_div(packs, 1 << args.lane_bits));
  const int64_t pieces = ceil_div(runs, kScanThreads >> args.lane_bits);
  const Buffer chain =
      link(args.chain, scanner, args.strips.divisor, pack << args.lane_bits, pieces);
  launch(kernel(scanner.header("reduce/scan_columns.cuh"), "scan_columns", scanner.type, pack),
         {.grid = args.strips.divisor * pieces, .block = kScanThreads, .overlaps = true}, args);
}

/// A source that the kernels cannot read as it lies is first copied to the results.
void run_scan(const Scanner& scanner, ScanArgs args, const Tensor& source, const Tensor& results,
              int axis) {
  const int64_t itemsize = results.itemsize();
  args.size = results.size();
  args.length = results.dim(axis);
  const int64_t columns = product(dims(results.shape, axis + 1));
  const int pack = columns % pack_length(itemsize) == 0 ? pack_length(itemsize) : 1;
  const bool is_direct = source.dtype == results.dtype && source.is_row_major() &&
                         reinterpret_cast<intptr_t>(source.data) % (pack * itemsize) == 0;
  if (!is_direct) convert(source, results);
  args.source = is_direct ? source.data : results.data;
  args.results = results.data;
  if (columns == 1) return scan_rows(scanner, args, itemsize);
  scan_columns(scanner, args, columns, pack);
}

void scan_kernel(Task& task) {
  auto params = task.params<op::ScanParams>();
  params.axis = op::checked_scan_axis(task);
  scan(task.input(0), aligned_output(task), params);
}

void throw_too_few_values() {
  fail<std::runtime_error>("masked_scatter",
                           "The mask selects more entries than there are values for.");
}

void mask_ranks_kernel(Task& task) {
  op::check_mask_ranks(task);
  const Tensor& ranks = task.allocate();
  const ScanArgs args{.limit = std::max<int64_t>(task.params<op::MaskRanksParams>().limit, 0),
                      .fault = fault_flag(throw_too_few_values)};
  run_scan({instance_of("Ranks", ranks.dtype), ranks.itemsize()}, args, task.input(0), ranks,
           ranks.ndim() - 1);
}

const RegisterKernel kScan(op::kScan, DeviceType::gpu, scan_kernel);
const RegisterKernel kMaskRanks(op::kMaskRanks, DeviceType::gpu, mask_ranks_kernel);

}  // namespace

void scan(const Tensor& source, const Tensor& results, const op::ScanParams& params) {
  run_scan(scanner_for(params.combine, results.dtype),
           {.reverse = params.reverse != 0, .inclusive = params.inclusive != 0}, source, results,
           static_cast<int>(params.axis));
}

}  // namespace brazen::cuda
