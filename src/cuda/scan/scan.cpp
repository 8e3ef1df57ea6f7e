// Scans, which read and write each element once, and the ranks of a mask, which are one.

#include "cuda/scan/scan.h"

#include <algorithm>

#include "core/ops/indexing.h"
#include "cuda/device/allocator.h"
#include "cuda/device/faults.h"
#include "cuda/kernels/scan/args.h"
#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::Combine;

/// The fewest threads across a panel, as exponents: a cache line of packs, or a warp of elements.
constexpr int kPackedPanelBits = 3, kPlainPanelBits = 5;

/// A small scan waits on its threads, not on memory, so its runs shrink until it has this many
/// tiles: as many as one level of a look-back covers.
constexpr int64_t kFewTiles = kWarp;

/// A type of scanners.cuh, and what goes with it.
struct Scanner {
  std::string type;
  int64_t state_bytes;
  bool needs_complex_math = false;

  std::string_view header(std::string_view plain) const {
    return needs_complex_math ? "scan/scan_complex.cuh" : plain;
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
Buffer prepare_look_back(LookBackArgs& args, const Scanner& scanner, int64_t lines, int64_t width,
                         int64_t tiles) {
  args.tiles = divider_by(tiles);
  if (tiles == 1) return {};
  args.radix_bits = bits_for(std::min<int64_t>(kScanThreads / width, kWarp));
  for (int64_t count = tiles; count > 1; count = ceil_div(count, int64_t{1} << args.radix_bits)) {
    args.nodes += count;
  }
  const int64_t words = kHeaderWords + lines * width * args.nodes * scanner.state_bytes / 4;
  if (words <= kStaticWords && lines * tiles <= gpu().processors) return {};
  Buffer memory = allocate_zeros(words * 8);
  args.words = reinterpret_cast<uint64_t*>(memory.data());
  return memory;
}

void scan_rows(const Scanner& scanner, ScanArgs args, int64_t itemsize) {
  const int pack = pack_length(itemsize);
  args.pack_bits = std::min(bits_for(ceil_div(args.size, kFewTiles * kScanThreads * pack)),
                            bits_for(kScanPacks));
  const int64_t capacity = kScanThreads * pack << args.pack_bits, rows = args.size / args.length;
  const int64_t segment = std::min(args.length, capacity), parts = ceil_div(args.length, capacity);
  // A multiple of a pack of rows keeps every tile aligned.
  const int64_t fitting = capacity / segment;
  const int64_t rows_in_tile = fitting > pack ? fitting / pack * pack : fitting;
  args.segment = divider_by(segment);
  args.tile = static_cast<int>(rows_in_tile * segment);
  const Buffer words = prepare_look_back(args.look_back, scanner, rows, 1, parts);
  launch(kernel(scanner.header("scan/scan_rows.cuh"), "scan_rows", scanner.type),
         {.grid = ceil_div(rows, rows_in_tile) * parts, .block = kScanThreads, .overlaps = true},
         args);
}

void scan_columns(const Scanner& scanner, ScanArgs args, int64_t columns, int pack) {
  const int64_t packs = args.size / args.length / pack;
  const int64_t runs = ceil_div(args.length, rows_per_thread(pack));
  const int narrowest =
      std::min(pack == 1 ? kPlainPanelBits : kPackedPanelBits, bits_for(columns / pack));
  args.lane_bits = std::max(bits_for(kScanThreads) - bits_for(runs), narrowest);
  args.row_packs = divider_by(columns / pack);
  args.panels = divider_by(ceil_div(packs, 1 << args.lane_bits));
  const int64_t parts = ceil_div(runs, kScanThreads >> args.lane_bits);
  const Buffer words = prepare_look_back(args.look_back, scanner, args.panels.divisor,
                                         pack << args.lane_bits, parts);
  launch(kernel(scanner.header("scan/scan_columns.cuh"), "scan_columns", scanner.type, pack),
         {.grid = args.panels.divisor * parts, .block = kScanThreads, .overlaps = true}, args);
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
  scan(task.input(0), aligned_output(task), task.params<op::ScanParams>());
}

void throw_too_few_values() {
  fail<std::runtime_error>("masked_scatter",
                           "The mask selects more entries than there are values for.");
}

void mask_ranks_kernel(Task& task) {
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
