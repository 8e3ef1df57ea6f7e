#include <algorithm>
#include <bit>

#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/launch/launch.h"
#include "cuda/quant/product.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Eight runs of 4-bit codes are a cache line. Wider blocks would need more shares of the sum.
constexpr int64_t kMostRuns = 8;
/// With fewer for each thread, a block would spend its time on adding up the threads' sums.
constexpr int64_t kLeastThreadRows = 4;
constexpr int64_t kBlocksPerProcessor = 4;

}  // namespace

void vecmat(const QuantizedProduct& product) {
  VecmatArgs args{product.args};
  const Products& p = args.products;
  const int64_t tokens = power_of_two_for(p.m, kMostTokens);
  const int64_t runs = power_of_two_for(ceil_div(p.n, kRun), kMostRuns);
  args.run_shift = std::countr_zero(static_cast<uint64_t>(runs));
  args.token_groups = divider_by(ceil_div(p.m, tokens));
  args.column_groups = divider_by(ceil_div(p.n, runs * kRun));

  const int64_t blocks = p.count * args.token_groups.divisor * args.column_groups.divisor;
  const int64_t wanted = std::max<int64_t>(1, kBlocksPerProcessor * gpu().processors / blocks);
  args.share_rows = std::min<int64_t>(
      round_up(ceil_div(p.k, wanted), kLeastThreadRows * kVecmatThreads / runs), 1 << 30);
  const int64_t shares = ceil_div(p.k, args.share_rows), size = product.out.size();
  args.shares = divider_by(shares);
  const Tensor partial = shares > 1 ? empty({shares, size}, float32) : Tensor{};
  args.partial = partial.as<float>();

  launch(kernel("quant/vecmat.cuh", "vecmat", product.w.decoder(), product.x.dtype, tokens),
         {blocks * shares, kVecmatThreads, 0, true}, args);
  if (shares == 1) return;
  launch(kernel("quant/vecmat.cuh", "sum_shares", product.x.dtype),
         {ceil_div(size, kWarp), kSumThreads, 0, true},
         SumSharesArgs{args.partial, p.out, size, static_cast<int>(shares)});
}

}  // namespace brazen::cuda
