// Shapes the launch of kernels/quant/strips.cuh.

#include <algorithm>

#include "cuda/kernels/quant/strip_args.h"
#include "cuda/launch.h"
#include "cuda/quant/jobs.h"

namespace brazen::cuda {
namespace {

struct StripShape {
  explicit StripShape(const QuantizedProduct& product)
      : tokens(std::max<int64_t>(2, power_of_two_for(product.args.m, kStripTokens))),
        warps(product.args.k > kResidentWarps / 2 * kWarpColumns ? kResidentWarps
                                                                 : kResidentWarps / 2),
        shared_bytes(layout(product.w).bytes) {}

  StripLayout layout(const Weights& w) const {
    const quant::Format& format = *w.format;
    const int64_t groups = warps * kWarpColumns / format.group_size;
    const int64_t scale_bytes = format.has_scales() ? groups * w.parts[1].itemsize() : 0;
    return {static_cast<int>(groups * format.block_bytes), static_cast<int>(scale_bytes),
            format.group_size, static_cast<int>(warps), static_cast<int>(tokens)};
  }

  int64_t tokens, warps, shared_bytes;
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

}  // namespace

bool suits_strips(const QuantizedProduct& product) {
  return gpu().architecture >= 90 && product.transpose && is_half(product.x.dtype) &&
         has_quarters(*product.w.format) && product.args.k % kWarpColumns == 0 &&
         std::ranges::all_of(product.w.arrays(), has_whole_chunks) &&
         StripShape(product).shared_bytes <= gpu().shared_bytes;
}

void multiply_strips(const QuantizedProduct& product) {
  const Products& p = product.args;
  const StripShape shape(product);
  const int64_t passes = ceil_div(p.k, shape.warps * kWarpColumns);
  // Each job loads x again. But several products share the multiprocessors better in short jobs.
  constexpr int64_t kLongJob = 1 << 16;
  const bool is_single = passes == 1 && p.count == 1 && p.m <= shape.tokens;
  StripArgs args{jobs_of(product, shape.tokens, kWarpRows, is_single ? kLongJob : kMostTiles,
                         kResidentWarps / shape.warps * gpu().processors),
                 static_cast<int>(passes)};
  // Not `all_of`: the first question about each array starts the wait for its answer.
  args.is_early = std::ranges::count_if(product.w.arrays(), is_settled) == product.w.part_count;
  launch(kernel("quant/strips.cuh", "multiply_strips", product.w.decoder(), product.x.dtype,
                shape.tokens, shape.warps),
         {args.jobs.count, shape.warps * kWarp, shape.shared_bytes, true}, args);
}

}  // namespace brazen::cuda
