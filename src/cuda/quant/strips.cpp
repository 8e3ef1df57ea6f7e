// Shapes the launch of kernels/quant/strips.cuh.

#include <algorithm>

#include "cuda/kernels/quant/strip_args.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/product.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

struct StripShape {
  explicit StripShape(const QuantizedProduct& product)
      : tokens(std::max<int64_t>(2, power_of_two_for(product.args.m, kStripTokens))),
        warps(product.args.k > kResidentWarps / 2 * kWarpColumns ? kResidentWarps
                                                                 : kResidentWarps / 2) {
    // With 99 KB, as an RTX 50 has, long rows take more passes of fewer warps.
    if (layout(product.w).bytes > gpu().shared_bytes) warps = kResidentWarps / 2;
    shared_bytes = layout(product.w).bytes;
    wave = std::clamp<int64_t>(gpu().shared_bytes / shared_bytes, 1, kResidentWarps / warps) *
           gpu().processors;
  }

  StripLayout layout(const Weights& w) const {
    const quant::Format& format = *w.format;
    const int64_t groups = warps * kWarpColumns / format.group_size;
    const int64_t scale_bytes = format.has_scales() ? groups * w.parts[1].itemsize() : 0;
    return {static_cast<int>(groups * format.block_bytes), static_cast<int>(scale_bytes),
            format.group_size, static_cast<int>(warps), static_cast<int>(tokens)};
  }

  int64_t tokens, warps, wave = 0, shared_bytes = 0;
};

bool has_quarters(const quant::Format& format) {
  using enum quant::Encoding;
  const quant::Encoding encoding = format.encoding;
  return format.bits == 4 &&
         (encoding == affine || encoding == q4_0 || encoding == q4_1 || encoding == q4_k);
}

bool has_whole_chunks(const Tensor& array) {
  return has_aligned_rows(array, kChunk) && array.dim(-1) * array.itemsize() % kChunk == 0;
}

/// Blocks come in whole waves where there are enough rows, and all read as many bytes.
int64_t block_rows(const StripShape& shape, int64_t rows, int64_t token_groups, int64_t passes) {
  const int64_t strips = ceil_div(rows, kWarpRows);
  const int64_t fewest = passes == 1 ? 1 : ceil_div(strips, kMostTiles);
  return ceil_div(rows,
                  std::min(round_up(token_groups * fewest, shape.wave) / token_groups, strips));
}

Upcoming first_strips(const Weights& w, const StripShape& shape, int64_t rows) {
  Upcoming upcoming{};
  const int64_t columns = std::min(w.columns(), shape.warps * kWarpColumns);
  for (int i = 0; i < w.part_count; ++i) {
    const Tensor& array = w.parts[i];
    upcoming.arrays[i].start = array.as<const uint8_t>();
    upcoming.arrays[i].stride = array.stride(-2) * array.itemsize();
    upcoming.arrays[i].row_bytes =
        static_cast<int>(array.dim(-1) * array.itemsize() * columns / w.columns());
  }
  upcoming.blocks = static_cast<int>(std::min(ceil_div(w.rows(), rows), shape.wave));
  upcoming.block_rows = static_cast<int>(rows);
  upcoming.rows = static_cast<int>(w.rows());
  return upcoming;
}

}  // namespace

bool suits_strips(const QuantizedProduct& product) {
  // The kernel counts in 32 bits.
  constexpr int64_t kMostLength = int64_t{1} << 30;
  const Products& p = product.args;
  return gpu().architecture >= 90 && product.transpose && !p.gathered && p.count == 1 &&
         is_half(product.x.dtype) && has_quarters(*product.w.format) && p.k % kWarpColumns == 0 &&
         std::max(p.n, p.k) <= kMostLength && p.m <= kStripTokens * kMaxGridHeight &&
         std::ranges::all_of(product.w.arrays(), has_whole_chunks) &&
         StripShape(product).shared_bytes <= gpu().shared_bytes;
}

void multiply_strips(const QuantizedProduct& product) {
  const Products& p = product.args;
  const StripShape shape(product);
  const int64_t passes = ceil_div(p.k, shape.warps * kWarpColumns);
  const int64_t token_groups = ceil_div(p.m, shape.tokens);
  const int64_t rows = block_rows(shape, p.n, token_groups, passes);
  // Not `all_of`: the first question about each array starts the wait for its answer.
  const bool is_early =
      std::ranges::count_if(product.w.arrays(), is_settled) == product.w.part_count;
  if (is_early) announce(first_strips(product.w, shape, rows));
  launch(kernel("quant/strips.cuh", "multiply_strips", product.w.decoder(), product.x.dtype,
                shape.tokens, shape.warps),
         {{ceil_div(p.n, rows), token_groups}, shape.warps * kWarp, shape.shared_bytes, true, true},
         StripArgs{{},
                   p.first.w,
                   p.first.x,
                   p.out,
                   p.x_stride,
                   static_cast<int>(p.m),
                   static_cast<int>(rows),
                   static_cast<int>(passes),
                   is_early});
}

}  // namespace brazen::cuda
