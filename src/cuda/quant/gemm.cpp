// Launches the kernels of kernels/quant/gemm/.

#include "cuda/quant/gemm.h"

#include <algorithm>

#include "cuda/launch/launch.h"
#include "cuda/quant/siblings.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void launch_prologue(const QuantizedProduct& p, std::string_view decoder,
                     const QuantGemmArgs& args) {
  // Tokens share out their columns until there are enough blocks to fill the chip.
  const int64_t across = ceil_div(args.epilogue.rows, kGemmThreads / kWarp);
  const int64_t down = std::min(ceil_div(args.panel_count, kWarpPanels),
                                ceil_div(int64_t{8} * gpu().processors, across));
  launch(kernel("quant/gemm/prologue.cuh", "gemm_prologue", p.transpose ? decoder : "void"),
         {{across, down}, kGemmThreads, 0, true}, args);
}

void launch_on_tensor_cores(const QuantizedProduct& p, const GemmConfig& config, Dim3 grid,
                            const GemmFusion* fusion, const QuantGemmArgs& plain,
                            GemmInputs& inputs) {
  const bool is_fused = fusion != nullptr, is_paired = is_fused && fusion->is_paired;
  FusedGemmArgs<false> args{plain, {}, is_fused ? fusion->programs : ProgramArgs{}};
  const std::vector<Buffer> padded =
      bind_siblings(is_fused ? fusion->products : std::span(&p, 1), is_paired, kTileColumns,
                    args.products.first.w, args.siblings);
  const std::string decoder = p.w.decoder();
  args.panel_count = static_cast<int>(round_up(p.args.k, step_length(p.transpose)) / kPanel);
  args.panel_bytes = args.epilogue.rows * kPanelRowBytes;
  // A gemm may read its weights at once, so a prologue must come between it and a copy of them.
  const bool is_first = !inputs.panels.buffer || !padded.empty();
  if (is_first) {
    inputs.panels = empty({args.panel_count, args.panel_bytes}, uint8);
    inputs.starts_early = !p.args.gathered && config.tile.tokens <= 32;
  }
  args.panels = inputs.panels.as<uint8_t>();
  args.starts_early = inputs.starts_early;
  if (is_first) launch_prologue(p, decoder, args);

  const std::string epilogue = is_fused ? fusion->epilogue : instance_of("Store", p.x.dtype);
  const std::string arguments =
      is_fused ? instance_of("FusedGemmArgs", is_paired) : "QuantGemmArgs";
  const auto header = [&](std::string_view own) { return is_fused ? "quant/gemm/fused.cuh" : own; };
  const auto launch_tiles = [&](const GemmTile& tile, int min_tokens) {
    args.x_stages = tile.x_stages;
    args.weight_stages = tile.weight_stages;
    args.min_tokens = min_tokens;
    launch_struct(config.mma == Mma::sm90
                      ? kernel(header("quant/gemm/sm90_gemm.cuh"), "sm90_gemm", decoder, p.x.dtype,
                               p.transpose, epilogue, tile.tokens, tile.resident_blocks, arguments)
                      : kernel(header("quant/gemm/sm80_gemm.cuh"), "sm80_gemm", decoder, p.x.dtype,
                               p.transpose, epilogue, tile.tokens, arguments),
                  {grid, kGemmThreads, tile.shared_bytes, true}, &args,
                  is_fused ? sizeof(args) : sizeof(plain));
  };
  launch_tiles(config.tile, config.small_tile.tokens + 1);
  if (config.small_tile.tokens > 0) launch_tiles(config.small_tile, 1);
}

}  // namespace

GemmTile deepest_pipeline(const QuantizedProduct& p, Mma mma, int tokens, int blocks) {
  // The driver's share and the kernel's own variables, which are padded to a multiple of 1024.
  constexpr int kReservedBytes = 3328;
  const int room = gpu().shared_bytes / blocks - kReservedBytes;
  const int epilogue_bytes = tokens * int{sizeof(TileRow<float>)};
  if (epilogue_bytes > room) return {};
  const quant::Format& format = *p.w.format;
  const auto scale_bytes = static_cast<int>(format.has_scales() ? p.w.parts[1].itemsize() : 0);
  const WeightStage weights(format.group_size, format.block_bytes, scale_bytes, format.has_biases(),
                            p.transpose);
  const bool is_sm80 = mma == Mma::sm80;
  const int panels =
      is_sm80 ? step_length(p.transpose) / kPanel : sm90_stage_panels(tokens, p.transpose);
  const int x_bytes = panels * tokens * kPanelRowBytes;
  // A step of a wide tile takes longer than a read from memory, so it needs less in flight.
  for (int stages = std::min(kMaxWeightStages, 256 / tokens); stages > 0; --stages) {
    const int others = stages * weights.bytes() +
                       (p.transpose ? 0 : step_length(false) * int{sizeof(TileRow<uint16_t>)});
    const int fitting = (room - others) / x_bytes;
    // sm90_gemm refills a stage of x two stages after it used it.
    if (fitting < (is_sm80 ? stages + 1 : std::min(stages + 2, 4))) continue;
    const int x_stages = is_sm80 ? stages + 1 : std::min(fitting, kMaxXStages);
    return {tokens, x_stages, stages, std::max(others + x_stages * x_bytes, epilogue_bytes),
            blocks};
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
  if (mma == Mma::simt) return int{sizeof(SimtShared)} < gpu().shared_bytes;
  return (mma == Mma::sm80 ? gpu().architecture >= 80 : gpu().architecture == 90) &&
         is_half(p.x.dtype) && args.k <= kMaxTensorCoreK &&
         deepest_pipeline(p, mma, kMinTileTokens, 1).tokens > 0;
}

void launch_gemm(const QuantizedProduct& p, const GemmConfig& config, const GemmFusion* fusion) {
  const Products& all = p.args;
  const int tokens = config.tile.tokens;
  const int step = config.mma == Mma::simt ? kSimtStep : step_length(p.transpose);
  const int64_t rows = token_tiles(all, tokens), columns = ceil_div(all.n, kTileColumns);
  const int64_t split_length = round_up(ceil_div(all.k, config.splits), step);
  const Dim3 grid(rows * columns, ceil_div(all.k, split_length));
  const Tensor partial_sums =
      grid.y > 1 ? empty({grid.x, grid.y, tokens, kTileColumns}, float32) : Tensor{};
  GemmInputs own, &inputs = p.shared != nullptr ? *p.shared : own;
  if (all.gathered && inputs.tile_tokens != tokens)
    inputs = {.tile_tokens = tokens, .sorted = sort_by_expert(p.routing(), tokens)};
  const QuantGemmArgs args{.products = all,
                           .epilogue = {p.out.data, all.count * all.m, all.n, all.n},
                           .m = divider_by(all.m),
                           .tiles_per_product = divider_by(ceil_div(all.m, tokens)),
                           .tile_tokens = tokens,
                           .token_tiles = static_cast<uint32_t>(rows),
                           .column_tiles = static_cast<uint32_t>(columns),
                           .tiles = inputs.sorted.tiles,
                           .order = inputs.sorted.order,
                           .split_length = split_length,
                           .partial_sums = partial_sums.as<float>()};
  if (config.mma != Mma::simt) return launch_on_tensor_cores(p, config, grid, fusion, args, inputs);
  // Split-K makes one block for each multiprocessor. Started early, they pair up on the idle ones.
  const bool overlaps = grid.y == 1;
  launch(kernel("quant/gemm/simt_gemm.cuh", "simt_gemm", p.w.decoder(), p.x.dtype, p.transpose,
                instance_of("Store", p.x.dtype)),
         {grid, kGemmThreads, sizeof(SimtShared), overlaps}, args);
}

}  // namespace brazen::cuda
