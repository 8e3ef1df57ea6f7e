// Shapes the launch of kernels/quant/matvec.cuh. The figures here were measured on an H200.

#include <algorithm>

#include "cuda/device/allocator.h"
#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/product.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The kernel counts a row's bytes, and its jobs, in 32 bits.
constexpr int64_t kMostColumns = int64_t{1} << 28;
/// Feeders pay if this many warps share a row, since the copy engine needs long runs of bytes.
constexpr int64_t kFedSplit = 8, kFeeders = 4;
/// What is asked for before the kernel before is done: at most this, and a sixth of the cache. More
/// would push that kernel's weights out.
constexpr int64_t kMostEarlyBytes = 8 << 20;
/// What the driver takes of each block's shared memory, and the kernel's barriers.
constexpr int64_t kReservedBytes = 1024 + 128;

/// The bytes of shared memory for `columns` of one row, as kernels/quant/staged.cuh lays them out.
int64_t staged_bytes(const Weights& w, int64_t columns) {
  const int64_t groups = columns / w.format->group_size;
  int64_t bytes = staged_pitch(static_cast<int>(groups * w.format->block_bytes));
  for (const Tensor& scales : w.arrays().subspan(1))
    bytes += staged_pitch(static_cast<int>(groups * scales.itemsize()));
  return bytes;
}

/// How many steps of `columns` along a row touch no chunk that reaches past its end.
int64_t inner_steps(const Weights& w, int64_t columns) {
  int64_t steps = w.columns() / columns;
  for (const Tensor& array : w.arrays()) {
    const int64_t row_bytes = array.dim(-1) * array.itemsize();
    const int64_t bytes = row_bytes * columns / w.columns();
    const int64_t inside =
        has_aligned_rows(array, kChunk) ? row_bytes / kChunk * kChunk : row_bytes - kChunk;
    steps = std::min(steps, inside / bytes);
  }
  return std::max<int64_t>(steps, 0);
}

/// A copy of part of a chunk counts as a read of all of it. If an array's memory ends inside one,
/// this moves `start` to a padded copy of that memory, which it gives.
Tensor whole_chunks(const Tensor& array, const uint8_t*& start) {
  const Buffer& memory = array.buffer;
  if (!memory || memory.is_borrowed() || memory.bytes() % kChunk == 0 || pads_allocations())
    return {};
  const Tensor bytes{uint8, {memory.bytes()}, {1}, memory.data(), memory};
  Tensor padded = empty({round_up(memory.bytes(), kChunk)}, uint8);
  copy(bytes, padded.view(bytes.shape, bytes.strides));
  start = padded.as<uint8_t>() + (array.data - memory.data());
  return padded;
}

struct Tiling {
  Tiling(const QuantizedProduct& product, int64_t warp_count)
      : tokens(power_of_two_for(product.args.m, kMostTokens)),
        warps(warp_count),
        split(power_of_two_for(ceil_div(product.args.k, kWarpColumns), warps)),
        rows(warps / split * kWarpRows),
        columns(split * kWarpColumns),
        weight_bytes(rows * staged_bytes(product.w, columns)),
        stage_bytes(weight_bytes +
                    tokens * staged_pitch(static_cast<int>(columns * product.x.itemsize()))) {}

  /// How many buffers each block can have, if `blocks` share a multiprocessor.
  int64_t stages_within(int64_t blocks) const {
    const int64_t sums = warps * tokens * kMostTiles * kWarpRows * size_of(float32);
    return (gpu().shared_bytes / blocks - sums - kReservedBytes) / stage_bytes;
  }

  int64_t feeders() const { return gpu().architecture >= 90 && split >= kFedSplit ? kFeeders : 0; }
  /// A deeper ring only makes the first tile later.
  int64_t stages() const {
    return feeders() == 0
               ? 2
               : std::min<int64_t>(warps == kResidentWarps ? 3 : kMostStages, stages_within(1));
  }
  /// How many blocks run at once.
  int64_t wave() const {
    int64_t resident = feeders() == 0 ? kResidentWarps / warps : 1;
    while (resident > 1 && stages_within(resident) < 2) --resident;
    return resident * gpu().processors;
  }

  int64_t tokens, warps, split, rows, columns, weight_bytes, stage_bytes;
};

Tiling best_tiling(const QuantizedProduct& product) {
  // Four tokens leave no registers for feeders beside sixteen warps.
  const bool is_wide =
      gpu().architecture >= 90 && product.args.m <= 2 && product.args.k > kFedSplit * kWarpColumns;
  Tiling tiling(product, is_wide ? kResidentWarps : kResidentWarps / 2);
  while (tiling.warps > 1 && tiling.stages_within(1) < 2)
    tiling = Tiling(product, tiling.warps / 2);
  return tiling;
}

/// Rows for each job, so that the jobs come in whole waves and all read as many bytes.
int64_t job_rows(const Tiling& tiling, int64_t rows, int64_t passes) {
  const int64_t tiles = ceil_div(rows, tiling.rows);
  const int64_t jobs = round_up(passes * ceil_div(tiles, kMostTiles), tiling.wave());
  return ceil_div(rows, std::min(jobs / passes, tiles));
}

}  // namespace

void matvec(const QuantizedProduct& product) {
  MatvecArgs args{product.args};
  const Products& p = args.products;
  const Tiling tiling = best_tiling(product);
  args.token_groups = divider_by(ceil_div(p.m, tiling.tokens));
  const int64_t passes = p.count * args.token_groups.divisor;
  args.rows = static_cast<int>(job_rows(tiling, p.n, passes));
  args.row_groups = divider_by(ceil_div(p.n, args.rows));
  const int64_t jobs = passes * args.row_groups.divisor, blocks = std::min(jobs, tiling.wave());
  if (p.k > kMostColumns || jobs > INT32_MAX) {
    fail("quantized_matmul", "A product of shape ", product.out.shape, " that sums ", p.k,
         " terms is too large for the GPU.");
  }
  args.jobs = static_cast<int>(jobs);
  args.stages = static_cast<int>(tiling.stages());
  args.steps = static_cast<int>(ceil_div(p.k, tiling.columns));
  args.inner_steps = static_cast<int>(inner_steps(product.w, tiling.columns));

  Packed& w = args.products.first.w;
  const Tensor padded[] = {whole_chunks(product.w.parts[0], w.codes),
                           whole_chunks(product.w.parts[1], w.scales),
                           whole_chunks(product.w.parts[2], w.biases)};

  const int64_t early_bytes = std::min(kMostEarlyBytes, gpu().cache_bytes / 6);
  const int64_t early_tiles = early_bytes / (blocks * tiling.weight_bytes);
  const int64_t early_steps = std::max<int64_t>(1, early_tiles / ceil_div(args.rows, tiling.rows));
  args.early_rows = static_cast<int>(std::min<int64_t>(early_tiles * tiling.rows, args.rows));
  args.early_columns = static_cast<int>(std::min(p.k, early_steps * tiling.columns));
  launch(
      kernel("quant/matvec.cuh", "matvec", product.w.decoder(), product.x.dtype, tiling.tokens,
             tiling.warps, tiling.split, tiling.feeders()),
      {blocks, (tiling.feeders() + tiling.warps) * kWarp, args.stages * tiling.stage_bytes, true},
      args);
}

}  // namespace brazen::cuda
