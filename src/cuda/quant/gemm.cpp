// Launches the kernels that multiply tiles of tokens by packed weights.

#include "cuda/quant/gemm.h"

#include <algorithm>

#include "cuda/device/allocator.h"
#include "cuda/expert_sort.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

template <class T>
T* items_of(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.data());
}

/// A Tiling, with the memory that it points to.
class TileGrid {
 public:
  /// A block sums whole steps of k.
  TileGrid(const Products& products, const GemmConfig& config, int step) {
    const int64_t rows = token_tiles(products, config.tile.tokens);
    const int64_t columns = ceil_div(products.n, kTileColumns);
    const int64_t length = round_up(ceil_div(products.k, config.splits), step);
    blocks = {rows * columns, ceil_div(products.k, length)};
    tiling = {.products = products,
              .m = divider_by(products.m),
              .tiles_per_product = divider_by(ceil_div(products.m, config.tile.tokens)),
              .tokens = config.tile.tokens,
              .token_tiles = static_cast<uint32_t>(rows),
              .column_tiles = static_cast<uint32_t>(columns),
              .split_length = length};
    if (blocks.y > 1) {
      partial_sums_ = allocate(blocks.x * blocks.y * config.tile.tokens * kTileColumns * 4);
      tiling.partial_sums = items_of<float>(partial_sums_);
      // For the other tiers qmm_arrange clears them, which saves a launch.
      arrivals_ = (config.mma == Mma::simt ? allocate_zeros : allocate)(blocks.x * 4);
      tiling.arrivals = items_of<uint32_t>(arrivals_);
    }
    if (products.gathered) route();
  }

  Dim3 blocks;
  Tiling tiling{};

 private:
  void route() {
    const Products& p = tiling.products;
    sorted_ = sort_by_expert(
        {p.rhs, p.batch, p.steps[Products::kRhs], p.count, p.w_count, p.m, p.fault}, tiling.tokens);
    tiling.tiles = sorted_.tiles;
    tiling.order = sorted_.order;
  }

  Buffer partial_sums_, arrivals_;
  SortedByExpert sorted_{};
};

/// The GPU reads all of an aligned 16-byte piece even to copy a part. Memory of the usual sizes is
/// whole pieces. Any other is copied to some that is, and `start` moves with it.
Buffer in_whole_pieces(const Tensor& part, const uint8_t*& start) {
  if (!part.buffer) return {};
  const int64_t skew = reinterpret_cast<intptr_t>(part.buffer.data()) % 16,
                bytes = part.buffer.bytes();
  if (skew == 0 && bytes % 16 == 0) return {};
  const Tensor padded = empty({round_up(skew + bytes, 16)}, uint8).view({bytes}, {1}, skew);
  copy({uint8, {bytes}, {1}, part.buffer.data(), part.buffer}, padded);
  start = padded.as<uint8_t>() + (part.data - part.buffer.data());
  return padded.buffer;
}

void multiply_on_tensor_cores(const QuantizedProduct& p, const GemmConfig& config) {
  const int step = step_length(p.transpose);
  TileGrid grid(p.args, config, step);
  Packed& w = grid.tiling.products.first.w;
  const Buffer padded[] = {in_whole_pieces(p.w.parts[0], w.codes),
                           in_whole_pieces(p.w.parts[1], w.scales),
                           in_whole_pieces(p.w.parts[2], w.biases)};
  const std::string decoder = p.w.decoder();
  const int64_t tokens = p.args.count * p.args.m, panels = round_up(p.args.k, step) / kPanel;
  const Buffer arranged = allocate(tokens * panels * kPanelRowBytes);
  TensorTileArgs args{grid.tiling, items_of<uint8_t>(arranged), tokens * kPanelRowBytes};

  args.starts_early = static_cast<int32_t>(!p.args.gathered && config.tile.tokens <= 32);

  // Tokens share out their columns until there are enough blocks to fill the chip.
  const int64_t across = ceil_div(tokens, kTileThreads / kWarp);
  const int64_t down =
      std::min(ceil_div(panels, kArrangedPanels), ceil_div(int64_t{8} * gpu().processors, across));
  launch(
      kernel("quant/arrange.cuh", "qmm_arrange", p.transpose ? std::string_view(decoder) : "void"),
      {{across, down}, kTileThreads, 0, true},
      ArrangeArgs{args, panels, grid.blocks.y > 1 ? grid.blocks.x : 0});

  const auto run = [&](int fewest, const GemmTile& tile) {
    args.x_slots = tile.x_stages;
    args.weight_slots = tile.weight_stages;
    args.fewest = fewest;
    launch(config.mma == Mma::sm90 ? kernel("quant/wgmma_tile.cuh", "qmm_wgmma", decoder, p.x.dtype,
                                            p.transpose, tile.tokens, tile.resident_blocks)
                                   : kernel("quant/mma_tile.cuh", "qmm_mma", decoder, p.x.dtype,
                                            p.transpose, tile.tokens),
           {grid.blocks, kTileThreads, tile.shared_bytes, true}, args);
  };
  run(config.small_tile.tokens + 1, config.tile);
  if (config.small_tile.tokens > 0) run(1, config.small_tile);
}

}  // namespace

GemmTile deepest_pipeline(const QuantizedProduct& p, Mma mma, int tokens, int blocks) {
  // What a block's own variables and the driver take of shared memory.
  constexpr int kReservedBytes = 2304;
  const quant::Format& format = *p.w.format;
  const auto scale_bytes = static_cast<int>(format.has_scales() ? p.w.parts[1].itemsize() : 0);
  const Window window(format.group_size, format.block_bytes, scale_bytes, format.has_biases(),
                      p.transpose);
  const bool is_sm80 = mma == Mma::sm80;
  const int panels =
      is_sm80 ? step_length(p.transpose) / kPanel : panels_per_slot(tokens, p.transpose);
  const int x_bytes = panels * tokens * kPanelRowBytes;
  // A step of a wide tile takes longer than a read from memory, so it needs less in flight.
  for (int stages = std::min(kMaxWeightSlots, 256 / tokens); stages > 0; --stages) {
    const int others = kSharedAlignment + stages * window.slot_bytes() +
                       (p.transpose ? 0 : step_length(false) * kTileRowBytes);
    const int fitting = (gpu().shared_bytes / blocks - kReservedBytes - others) / x_bytes;
    // sm90_gemm refills a stage of x two stages after it used it.
    if (fitting < (is_sm80 ? stages + 1 : std::min(stages + 2, 4))) continue;
    const int x_stages = is_sm80 ? stages + 1 : std::min(fitting, kMaxXSlots);
    return {tokens, x_stages, stages, others + x_stages * x_bytes, blocks};
  }
  return {};
}

int64_t token_tiles(const Products& products, int tokens) {
  if (!products.gathered) return products.count * ceil_div(products.m, tokens);
  return most_token_tiles(products.count, products.m, products.w_count, tokens);
}

bool supports_gemm(const QuantizedProduct& p, Mma mma) {
  const Products& args = p.args;
  if (args.gathered && std::max(args.count, args.w_count) > INT32_MAX) return false;
  if (mma == Mma::simt) return kGeneralSharedBytes <= gpu().shared_bytes;
  return (mma == Mma::sm80 ? gpu().architecture >= 80 : gpu().architecture == 90) &&
         is_half(p.x.dtype) && args.k <= kLongestTensorSum &&
         deepest_pipeline(p, mma, kMinTileTokens, 1).tokens > 0;
}

void launch_gemm(const QuantizedProduct& product, const GemmConfig& config) {
  if (config.mma != Mma::simt) return multiply_on_tensor_cores(product, config);
  const TileGrid grid(product.args, config, kGeneralStep);
  launch(kernel("quant/general.cuh", "qmm_general", product.w.decoder(), product.x.dtype,
                product.transpose),
         {grid.blocks, kTileThreads, kGeneralSharedBytes, true}, grid.tiling);
}

}  // namespace brazen::cuda
