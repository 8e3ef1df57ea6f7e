// Shapes the launches of kernels/quant/gemv/. The figures were measured on an H100 and an H200.

#include "cuda/quant/gemv.h"

#include "cuda/kernels/quant/gemv/args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr int64_t kFragmentTokens = 16;

/// A kernel that reads x and stores its sums as they are.
template <class... Rest>
const GpuKernel& plain_kernel(std::string_view header, std::string_view name,
                              const QuantizedProduct& p, Rest... rest) {
  return kernel(header, name, p.w.decoder(), instance_of("LoadX", p.x.dtype),
                instance_of("Store", p.x.dtype), rest...);
}

template <class Args>
Args plain_args(const Products& products, int64_t tokens) {
  Args args{};
  args.token_groups = divider_by(ceil_div(products.m, tokens));
  args.prologue = {products.m, products.k, products.x_stride};
  args.epilogue = {products.out, products.count * products.m, products.n, products.n};
  args.products = products;
  return args;
}

std::string_view name_of(WarpProduct product) {
  constexpr std::string_view kNames[] = {"WarpProduct::fragment_mma", "WarpProduct::chunk_mma",
                                         "WarpProduct::chunk_simt"};
  return kNames[static_cast<int>(product)];
}

/// The layout with the most warps, up to `warps`, that fits in shared memory.
GemvLayout fitting_layout(const QuantizedProduct& p, bool is_sm90, int warps) {
  const quant::Format& format = *p.w.format;
  GemvLayout layout{.group = format.group_size,
                    .group_bytes = {format.block_bytes},
                    .x_bytes = static_cast<int>(p.x.itemsize()),
                    .product = WarpProduct::chunk_simt,
                    .tokens = static_cast<int>(power_of_two_for(p.args.m, kFewRows)),
                    .stages = is_sm90 ? kGemvSm90Stages : kGemvStages};
  for (int i = 1; i < p.w.part_count; ++i)
    layout.group_bytes[i] = static_cast<int>(p.w.parts[i].itemsize());
  if (p.x.dtype == float16 || (p.x.dtype == bfloat16 && gpu().architecture >= 80))
    layout.product = WarpProduct::chunk_mma;
  if (is_sm90 && uses_fragment_loader(p)) {
    layout.product = WarpProduct::fragment_mma;
    layout.tokens = std::max(2, static_cast<int>(power_of_two_for(p.args.m, kFragmentTokens)));
  }
  for (layout.warps = warps;; layout.warps /= 2) {
    const int64_t across = power_of_two_for(ceil_div(p.args.k, kWarpColumns), layout.warps);
    layout.across = is_sm90 ? layout.warps : static_cast<int>(across);
    if (layout.bytes() <= gpu().shared_bytes || layout.warps == 1) return layout;
  }
}

GemvLayout sm90_layout(const QuantizedProduct& p) {
  const bool is_long = p.args.k > kResidentWarps / 2 * kWarpColumns;
  return fitting_layout(p, true, is_long ? kResidentWarps : kResidentWarps / 2);
}

/// How many blocks run at once.
int64_t wave(const GemvLayout& layout) {
  constexpr int64_t kReserved = 1024;  // What the driver takes for each block.
  const int64_t fitting = (gpu().shared_bytes + kReserved) / (layout.bytes() + kReserved);
  return std::min<int64_t>(fitting, kResidentWarps / layout.warps) * gpu().processors;
}

/// Blocks come in whole waves where there are enough rows, and all read as many bytes.
BatchedGemvArgs gemv_args(const QuantizedProduct& p, const GemvLayout& layout) {
  auto args = plain_args<BatchedGemvArgs>(p.args, layout.tokens);
  args.passes = static_cast<int>(ceil_div(p.args.k, layout.columns()));
  const int64_t reads = p.args.count * args.token_groups.divisor;
  const int64_t tiles = ceil_div(p.args.n, layout.rows());
  // One wave is best, unless sharing it out would leave much of it idle.
  const bool is_one_wave = args.passes == 1 && 4 * reads <= wave(layout);
  const int64_t fewest = is_one_wave ? 1 : ceil_div(tiles, kMaxTiles);
  const int64_t groups = std::min(round_up(reads * fewest, wave(layout)) / reads, tiles);
  args.block_rows = static_cast<int>(ceil_div(p.args.n, groups));
  args.row_groups = divider_by(ceil_div(p.args.n, args.block_rows));
  return args;
}

int64_t block_count(const BatchedGemvArgs& args) {
  return args.products.count * args.token_groups.divisor * args.row_groups.divisor;
}

bool has_whole_vectors(const Weights& w) {
  return std::ranges::all_of(w.arrays(), [](const Tensor& array) {
    return has_aligned_rows(array, kVectorBytes) &&
           array.dim(-1) * array.itemsize() % kVectorBytes == 0;
  });
}

Upcoming first_tiles(const Weights& w, const GemvLayout& layout, const BatchedGemvArgs& args) {
  Upcoming upcoming{.blocks = static_cast<int>(std::min(args.row_groups.divisor, wave(layout))),
                    .block_rows = args.block_rows};
  for (Upcoming::Matrix& unused : upcoming.matrices) unused.first_block = INT32_MAX;
  upcoming.matrices[0] = {.rows = static_cast<int>(w.rows())};
  for (int i = 0; i < w.part_count; ++i) {
    const Tensor& array = w.parts[i];
    const auto row_bytes = static_cast<int>(array.dim(-1) * array.itemsize());
    upcoming.matrices[0].starts[i] = array.as<const uint8_t>();
    upcoming.strides[i] = array.stride(-2) * array.itemsize();
    upcoming.row_bytes[i] = std::min(row_bytes, layout.row_bytes(i));
  }
  return upcoming;
}

}  // namespace

bool supports_gemv(const QuantizedProduct& p) {
  // The kernels count a row's bytes, and their rows and blocks, in 32 bits.
  const Products& args = p.args;
  return p.transpose && args.k <= 1 << 28 && args.n <= 1 << 30 &&
         args.count * ceil_div(args.m, kFewRows) * ceil_div(args.n, kWarpRows) <= INT32_MAX;
}

void launch_gemv(const QuantizedProduct& p) {
  const GemvLayout layout = fitting_layout(p, false, kResidentWarps / 2);
  BatchedGemvArgs args = gemv_args(p, layout);
  const auto padded = p.w.pad_to_vectors(args.products.first.w);
  // More than this would push the weights of the kernel before out of the cache.
  const int64_t early_bytes = std::min<int64_t>(8 << 20, gpu().cache_bytes / 6);
  const int64_t blocks = block_count(args);
  if (!p.args.gathered)
    args.early_tiles = static_cast<int>(early_bytes / (blocks * layout.tile_bytes()));
  launch(plain_kernel("quant/gemv/gemv.cuh", "gemv", p, name_of(layout.product), layout.tokens,
                      layout.warps, layout.across),
         {blocks, layout.warps * kWarp, layout.bytes(), true}, args);
}

bool uses_fragment_loader(const QuantizedProduct& p) {
  const quant::Format& format = *p.w.format;
  return format.bits == 4 && format.has_uniform_levels && is_half(p.x.dtype) &&
         p.args.k % kWarpColumns == 0 && has_whole_vectors(p.w);
}

bool supports_gemv_sm90(const QuantizedProduct& p) {
  return gpu().architecture >= 90 && supports_gemv(p) && sm90_layout(p).warps >= kProducerWarps;
}

void launch_gemv_sm90(const QuantizedProduct& p) {
  const GemvLayout layout = sm90_layout(p);
  BatchedGemvArgs args = gemv_args(p, layout);
  const auto padded = p.w.pad_to_vectors(args.products.first.w);
  args.factors = args.products.first;
  const bool is_aligned = has_whole_vectors(p.w), is_single = !p.args.gathered && p.args.count == 1;
  // Not `all_of`: the first question about each array starts the wait for its answer.
  if (!p.args.gathered && std::ranges::count_if(p.w.arrays(), is_settled) == p.w.part_count &&
      !padded[0] && !padded[1] && !padded[2]) {
    args.early_tiles = 1;
    if (is_aligned && is_single) announce(first_tiles(p.w, layout, args));
  }
  launch_struct(plain_kernel("quant/gemv/gemv_sm90.cuh", "gemv_sm90", p, name_of(layout.product),
                             layout.tokens, layout.warps, is_aligned,
                             is_single ? "GemvArgs" : "BatchedGemvArgs"),
                {block_count(args), layout.warps * kWarp, layout.bytes(), true, true}, &args,
                is_single ? sizeof(GemvArgs) : sizeof(args));
}

bool supports_gemv_transposed(const QuantizedProduct& p) {
  return !p.transpose && p.args.k <= 1 << 30;
}

void launch_gemv_transposed(const QuantizedProduct& p) {
  // Eight chunks of 4-bit codes are a cache line. Wider tiles would need more splits.
  constexpr int64_t kMostChunks = 8, kTileSums = 4 * int64_t{kTransposedThreads};
  // With fewer rows for each thread, a block would spend its time on adding up the threads' sums.
  constexpr int64_t kLeastThreadRows = 4, kBlocksPerProcessor = 4;
  // One block can load this many splits at once. For more, a second launch is faster.
  constexpr int64_t kMostSplitsAtOnce = 16;

  const int64_t k = p.args.k, tokens = power_of_two_for(p.args.m, kFewRows);
  const int64_t chunks = power_of_two_for(ceil_div(p.args.n, kChunk),
                                          std::min(kMostChunks, kTileSums / kChunk / tokens));
  auto args = plain_args<GemvTransposedArgs>(p.args, tokens);
  args.column_groups = divider_by(ceil_div(p.args.n, chunks * kChunk));
  args.chunk_shift = std::countr_zero(static_cast<uint64_t>(chunks));

  const int64_t tiles = p.args.count * args.token_groups.divisor * args.column_groups.divisor;
  const int64_t wanted = std::max<int64_t>(1, kBlocksPerProcessor * gpu().processors / tiles);
  args.split_rows = static_cast<int>(
      round_up(ceil_div(k, wanted), kLeastThreadRows * kTransposedThreads / chunks));
  const int64_t splits = ceil_div(k, args.split_rows);
  constexpr std::string_view kHeader = "quant/gemv/gemv_transposed.cuh";
  if (splits <= kMostSplitsAtOnce) {
    const Tensor partials = splits > 1 ? empty({tiles, splits, kTileSums}, float32) : Tensor{};
    args.partials = partials.as<float>();
    return launch(plain_kernel(kHeader, "gemv_transposed", p, tokens),
                  {{tiles, splits}, kTransposedThreads, 0, true}, args);
  }
  const Tensor partials = empty({splits, p.out.size()}, float32);
  const AddSplitsArgs sum{partials.as<float>(), static_cast<int>(splits), divider_by(p.args.n),
                          args.epilogue};
  args.epilogue.out = partials.data;
  args.epilogue.rows *= splits;
  launch(kernel(kHeader, "gemv_transposed", p.w.decoder(), instance_of("LoadX", p.x.dtype),
                "Store<float>", tokens),
         {{tiles, 1, splits}, kTransposedThreads, 0, true}, args);
  launch(kernel(kHeader, "add_splits", instance_of("Store", p.x.dtype)),
         {ceil_div(p.out.size(), kWarp), kAddSplitsThreads, 0, true}, sum);
}

}  // namespace brazen::cuda
