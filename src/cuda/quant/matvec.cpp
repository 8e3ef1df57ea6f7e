#include <algorithm>
#include <bit>
#include <cstdlib>

#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/launch.h"
#include "cuda/quant/product.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

int64_t knob(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::atoll(text);
}

/// The kernel counts a row's bytes in 32 bits.
constexpr int64_t kMostColumns = int64_t{1} << 30;

/// The bytes of shared memory for `columns` of one row, as kernels/quant/staged.cuh lays them out.
int64_t staged_bytes(const Weights& w, int64_t columns) {
  const int64_t groups = columns / w.format->group_size;
  int64_t bytes = staged_pitch(static_cast<int>(groups * w.format->block_bytes));
  for (const Tensor& scales : w.arrays().subspan(1))
    bytes += staged_pitch(static_cast<int>(groups * scales.itemsize()));
  return bytes;
}

}  // namespace

void matvec(const QuantizedProduct& product) {
  MatvecArgs args{product.args};
  const Products& p = args.products;
  if (p.k > kMostColumns) {
    fail("quantized_matmul", "On the GPU a row of weights may have ", kMostColumns, " values, not ",
         p.k, ".");
  }
  const auto tokens =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(p.m, knob("QT", 4)))));
  const int64_t warps = knob("QW", 4), stages = knob("QS", 3);
  const int64_t split = std::min<int64_t>(
      warps,
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(p.k, kWarpColumns)))));
  const int64_t tile_rows = warps / split * kWarpRows, tile_columns = split * kWarpColumns;
  const int64_t stage_bytes = tile_rows * staged_bytes(product.w, tile_columns);
  const int64_t tiles = ceil_div(p.n, tile_rows);
  args.steps = static_cast<int>(ceil_div(p.k, tile_columns));
  args.token_groups = divider_by(ceil_div(p.m, tokens));
  const int64_t passes = p.count * args.token_groups.divisor;
  const int64_t resident = knob("QB", 4) * gpu().processors;
  args.tiles = static_cast<int>(std::clamp<int64_t>(ceil_div(tiles * passes, resident), 1,
                                                    std::min(tiles, knob("QM", 1024))));
  args.row_groups = divider_by(ceil_div(tiles, args.tiles));
  const int64_t blocks = passes * args.row_groups.divisor;

  args.early_blocks = static_cast<int>(std::min(blocks, resident));
  const int64_t early_steps = (knob("QP", 12) << 20) / (args.early_blocks * stage_bytes);
  args.early_rows = static_cast<int>(
      std::min<int64_t>(early_steps, std::max<int64_t>(1, early_steps / args.steps)) * tile_rows);
  args.early_columns = static_cast<int>(std::min(p.k, early_steps * tile_columns));
  args.early_line = static_cast<int>(knob("QL", 128));
  if (args.early_line == 0)
    args.early_rows = static_cast<int>(early_steps * tile_rows / args.steps);
  launch(kernel("quant/matvec.cuh", "matvec", product.w.decoder(), product.x.dtype, tokens, warps,
                split, stages, knob("QR", tokens > 2 ? 16 : 24) / warps),
         {blocks, warps * kWarp, stages * stage_bytes, knob("QO", 1) != 0}, args);
}

}  // namespace brazen::cuda
