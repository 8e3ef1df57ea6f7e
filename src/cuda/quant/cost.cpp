#include "cuda/quant/cost.h"

#include <algorithm>
#include <limits>

#include "cuda/device/gpu.h"
#include "cuda/quant/gemv.h"

namespace brazen::cuda {
namespace {

double ratio(int64_t value, int64_t at_crossover) {
  return static_cast<double>(value) / static_cast<double>(at_crossover);
}

Mma best_mma(const QuantizedProduct& p) {
  for (const Mma mma : {Mma::sm90, Mma::sm80}) {
    if (supports_gemm(p, mma)) return mma;
  }
  return Mma::simt;
}

/// The most matrices of weights that are used.
int64_t matrix_count(const Products& args) {
  return args.gathered ? std::min(args.count, args.w_count) : args.count;
}

/// What each token of a tile adds to 256 of k.
int64_t cycles_per_token(Mma mma) { return mma == Mma::sm90 ? 13 : mma == Mma::sm80 ? 36 : 500; }

/// Roughly the clock cycles that one block takes.
int64_t block_cycles(const Products& args, Mma mma, int64_t tokens, int64_t splits) {
  const int64_t mainloop = ceil_div(args.k, 256 * splits) * (1450 + cycles_per_token(mma) * tokens);
  const int64_t start_and_epilogue = 3000 + 20 * tokens;
  const int64_t split_k = splits == 1 ? 0 : 1500 + splits * (400 + 18 * tokens);
  return mainloop + start_and_epilogue + split_k;
}

int64_t output_tiles(const Products& args, int tokens) {
  return token_tiles(args, tokens) * ceil_div(args.n, kTileColumns);
}

int64_t grid_cycles(const Products& args, const GemmConfig& config) {
  const int tokens = config.tile.tokens;
  const int64_t waves = ceil_div(output_tiles(args, tokens) * config.splits, gpu().processors);
  return waves * block_cycles(args, config.mma, tokens, config.splits);
}

/// The host does not know how gathered tokens are spread, so this is the cycles of the blocks for a
/// sample of matrices that have from a quarter to 7/4 of the average.
int64_t gathered_cycles(const Products& args, const GemmConfig& config) {
  const int full = config.tile.tokens, small = config.small_tile.tokens;
  int64_t cycles = 0;
  for (int quarters = 1; quarters < 8; ++quarters) {
    const int64_t tokens = args.m * ceil_div(args.count * quarters, 4 * matrix_count(args));
    const int64_t rest = (tokens - 1) % full + 1;
    cycles += (tokens - rest) / full * block_cycles(args, config.mma, full, 1) +
              block_cycles(args, config.mma, rest <= small ? small : full, 1);
  }
  return cycles;
}

int best_splits(const QuantizedProduct& p, Mma mma, int tokens) {
  const int64_t tiles = output_tiles(p.args, tokens);
  if (tiles > kMaxSplitTiles) return 1;
  if (p.forced.splits > 0) return p.forced.splits;
  const int64_t most =
      std::min({int64_t{kMaxSplits}, p.args.k / 256, int64_t{2} * gpu().processors / tiles});
  GemmConfig config{.mma = mma, .tile = {tokens}}, best = config;
  while (++config.splits <= most) {
    if (grid_cycles(p.args, config) < grid_cycles(p.args, best)) best = config;
  }
  return best.splits;
}

/// Its `tile` has no tokens if one of this size does not fit in shared memory.
GemmConfig tensor_core_config(const QuantizedProduct& p, Mma mma, int tokens) {
  GemmConfig config{.mma = mma, .splits = best_splits(p, mma, tokens)};
  const int64_t blocks = output_tiles(p.args, tokens) * config.splits;
  const auto tile_of = [&](int size) {
    // Two blocks hide each other's waits. But if there are few, no two should share.
    const bool shares = size <= 64 && blocks > gpu().processors;
    const GemmTile shared = shares ? deepest_pipeline(p, mma, size, 2) : GemmTile{};
    return shared.tokens > 0 ? shared : deepest_pipeline(p, mma, size, 1);
  };
  config.tile = tile_of(tokens);
  if (p.args.gathered && tokens >= 128 && config.splits == 1)
    config.small_tile = tile_of(tokens / 4);
  return config;
}

}  // namespace

double gemv_cost(const QuantizedProduct& p) {
  const Products& args = p.args;
  // A gemm takes a few microseconds more to start, in which a small product is done.
  constexpr int64_t kSmallProduct = 1 << 26;
  const double if_small =
      std::max(ratio(args.m, 2 * kFewRows),
               ratio(args.count * args.m * args.n, kSmallProduct) * static_cast<double>(args.k));
  // Each product reads its weights for itself, and again for each kFewRows rows.
  const int64_t reads = args.count * ceil_div(args.m, kFewRows);
  if (best_mma(p) == Mma::simt) return std::min(if_small, ratio(reads, 4 * matrix_count(args)));
  // Gathered products often share a matrix well before there is one for each.
  const double sharing = args.gathered ? ratio(3 * reads, 2 * args.w_count) : 0;
  return std::min(if_small, std::max(ratio(reads, args.count), sharing));
}

double gemv_sm90_cost(const QuantizedProduct& p) {
  const Products& args = p.args;
  // Short rows leave most of its warps idle. On long ones it beats gemv, with which it ties here.
  const bool takes_many_tokens = !args.gathered && args.count == 1 && uses_fragment_loader(p);
  if (args.k < 1024 || (args.k == 1024 && !takes_many_tokens))
    return std::numeric_limits<double>::infinity();
  if (!takes_many_tokens) return gemv_cost(p);
  // Every block reads all of x.
  return ratio(args.m, args.k > 8192 ? 8 : args.n * args.k > 1 << 24 ? 16 : 32);
}

double dequantize_cublas_cost(const QuantizedProduct& p) {
  // How many tokens repay decoding all weights to memory for cuBLAS, whose product is faster.
  const auto crossover = [&]() -> int64_t {
    const Mma mma = best_mma(p);
    if (mma == Mma::simt) return is_half(p.x.dtype) ? 16 : 64;
    if (mma == Mma::sm80) return 256;
    if (!p.transpose) return 512;
    // Few columns do not repay the gemm's prologue either.
    return std::max<int64_t>(512, 3900 * p.args.n / (p.args.n + 5000));
  };
  return ratio(crossover(), p.args.m);
}

double gemm_cost(const QuantizedProduct& p, Mma mma) {
  return ratio(cycles_per_token(mma), cycles_per_token(best_mma(p)));
}

GemmConfig best_gemm_config(const QuantizedProduct& p, Mma mma) {
  if (mma == Mma::simt)
    return {.mma = mma, .splits = best_splits(p, mma, kSimtTokens), .tile = {kSimtTokens}};
  const bool is_forced = p.forced.tokens > 0;
  const int widest = std::min(max_tile_tokens(mma), is_forced ? p.forced.tokens : kMaxTileTokens);
  const auto cycles = p.args.gathered ? gathered_cycles : grid_cycles;
  GemmConfig best = tensor_core_config(p, mma, kMinTileTokens);
  for (int tokens = 2 * kMinTileTokens; tokens <= widest; tokens *= 2) {
    if (!is_forced && !p.args.gathered && tokens / 2 >= p.args.m) break;
    const GemmConfig config = tensor_core_config(p, mma, tokens);
    if (config.tile.tokens == 0) break;
    // The model is too rough to take a wider tile for less than a twentieth.
    if (is_forced || cycles(p.args, config) * 21 < cycles(p.args, best) * 20) best = config;
  }
  return best;
}

}  // namespace brazen::cuda
