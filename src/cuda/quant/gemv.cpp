// Shapes the launches of kernels/quant/gemv/. The figures were measured on an H100 and an H200.

#include "cuda/quant/gemv.h"

#include "cuda/launch/launch.h"
#include "cuda/quant/siblings.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr int64_t kFragmentTokens = 16;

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

void launch_plain(const QuantizedProduct& p, bool is_sm90) {
  GemvPlan plan({&p, 1}, is_sm90, false);
  plan.bind_weights();
  const bool is_single = plan.is_single();
  plan.launch({is_sm90 ? "quant/gemv/gemv_sm90.cuh" : "quant/gemv/gemv.cuh",
               instance_of("LoadX", p.x.dtype), instance_of("Store", p.x.dtype),
               is_single ? "GemvArgs" : "BatchedGemvArgs"},
              &plan.args, is_single ? sizeof(GemvArgs) : sizeof(plan.args), plan.layout.bytes());
}

}  // namespace

bool has_whole_vectors(const Weights& w) {
  return std::ranges::all_of(w.arrays(), [](const Tensor& array) {
    return has_aligned_rows(array, kVectorBytes) &&
           array.dim(-1) * array.itemsize() % kVectorBytes == 0;
  });
}

GemvPlan::GemvPlan(std::span<const QuantizedProduct> products, bool is_sm90, bool is_paired)
    : layout(is_sm90 ? sm90_layout(products[0])
                     : fitting_layout(products[0], false, kResidentWarps / 2)),
      args(plain_args<BatchedGemvArgs>(products[0].args, layout.tokens)),
      products_(products),
      apart_(is_paired ? products.first(1) : products),
      is_sm90_(is_sm90) {
  args.passes = static_cast<int>(ceil_div(args.products.k, layout.columns()));
  const auto groups_of = [&](int64_t rows) {
    int64_t groups = 0;
    for (const QuantizedProduct& p : apart_) groups += ceil_div(p.args.n, rows);
    return groups;
  };
  // Blocks come in whole waves where there are enough rows, and all read as many bytes.
  const int64_t reads = args.products.count * args.token_groups.divisor;
  const int64_t wave = resident(layout.bytes());
  // One wave is best, unless sharing it out would leave much of it idle.
  const bool is_one_wave = args.passes == 1 && 4 * reads <= wave;
  const int64_t fewest =
      groups_of(is_one_wave ? INT32_MAX : layout.rows() * kMaxTiles >> is_paired);
  const int64_t groups = std::min(round_up(reads * fewest, wave) / reads, groups_of(layout.rows()));
  // The fewest rows that need no more groups than that, by bisection.
  for (int step = 1 << 29; step > 0; step /= 2) {
    if (groups_of(args.block_rows + step) > groups) args.block_rows += step;
  }
  args.row_groups = divider_by(groups_of(++args.block_rows));
}

int64_t GemvPlan::resident(int64_t shared_bytes) const {
  constexpr int64_t kReserved = 1024;  // What the driver takes for each block.
  const int64_t fitting = (gpu().shared_bytes + kReserved) / (shared_bytes + kReserved);
  return std::min<int64_t>(fitting, kResidentWarps / layout.warps) * gpu().processors;
}

void GemvPlan::bind_weights() {
  const bool is_paired = apart_.size() < products_.size();
  padded_ = bind_siblings(products_, is_paired, args.block_rows, args.products.first.w, siblings);
  int64_t unsettled = 0;
  for (const QuantizedProduct& p : products_) {
    // Not `all_of`: the first question about each array starts the wait for its answer.
    if (gpu().architecture >= 90)
      unsettled += p.w.part_count - std::ranges::count_if(p.w.arrays(), is_settled);
  }
  args.factors = args.products.first;
  const bool is_ready = gpu().architecture >= 90 && unsettled == 0 && padded_.empty();
  if (is_ready) announce_first_rows();
  if (args.products.gathered) return;
  // More than this would push the weights of the kernel before out of the cache.
  const int64_t early_bytes = std::min<int64_t>(8 << 20, gpu().cache_bytes / 6);
  args.early_tiles =
      is_sm90_ ? is_ready : static_cast<int>(early_bytes / (blocks() * layout.tile_bytes()));
}

void GemvPlan::announce_first_rows() const {
  const Products& all = args.products;
  const Packed& w = args.factors.w;
  const int64_t wave = resident(layout.bytes());
  if (all.gathered ? blocks() > wave || all.w_count > INT32_MAX : all.count > 1) return;
  Upcoming upcoming{.experts = all.gathered ? static_cast<int>(all.w_count) : 0,
                    .blocks = static_cast<int>(std::min(args.row_groups.divisor, wave)),
                    .block_rows = args.block_rows};
  const int64_t strides[] = {w.code_stride, w.scale_stride, w.bias_stride};
  int64_t row_bytes = 0;
  for (int i = 0; i < 3; ++i) {
    upcoming.row_bytes[i] = static_cast<int>(w.columns / layout.group * layout.group_bytes[i]);
    if (upcoming.row_bytes[i] != 0 && upcoming.row_bytes[i] != strides[i]) return;
    upcoming.expert_strides[i] = all.gathered ? all.matrix_strides[Products::kCodes + i] : 0;
    row_bytes += upcoming.row_bytes[i];
  }
  // On an H100, a step is then about as long as a tile of gemv_sm90 for each multiprocessor.
  const int64_t step_bytes = gpu().cache_bytes / 10;
  upcoming.step_rows = static_cast<int>(step_bytes / (all.count * upcoming.blocks * row_bytes));
  for (int i = 0; i < kMaxSiblings; ++i) {
    const auto& [offsets, first_block, rows] = siblings[i];
    upcoming.matrices[i] = {
        {w.codes + offsets[0], w.scales + offsets[1], w.biases + offsets[2]}, first_block, rows};
  }
  announce(upcoming);
}

void GemvPlan::launch(const Types& types, const void* arguments, size_t bytes,
                      int64_t shared_bytes) const {
  const Weights& w = products_[0].w;
  const auto instance = [&](std::string_view name, auto last) -> const GpuKernel& {
    return kernel(types.header, name, w.decoder(), types.prologue, types.epilogue,
                  name_of(layout.product), layout.tokens, layout.warps, last, types.arguments);
  };
  launch_struct(
      is_sm90_ ? instance("gemv_sm90", has_whole_vectors(w)) : instance("gemv", layout.across),
      {blocks(), layout.threads(), shared_bytes, true, gpu().architecture >= 90}, arguments, bytes);
}

bool supports_gemv(const QuantizedProduct& p) {
  // The kernels count a row's bytes, and their rows and blocks, in 32 bits.
  const Products& args = p.args;
  return p.transpose && args.k <= 1 << 28 && args.n <= 1 << 30 &&
         args.count * ceil_div(args.m, kFewRows) * ceil_div(args.n, kWarpRows) <= INT32_MAX;
}

void launch_gemv(const QuantizedProduct& p) { launch_plain(p, false); }

bool uses_fragment_loader(const QuantizedProduct& p) {
  const quant::Format& format = *p.w.format;
  return format.bits == 4 && format.has_uniform_levels && is_half(p.x.dtype) &&
         p.args.k % kWarpColumns == 0 && has_whole_vectors(p.w);
}

bool supports_gemv_sm90(const QuantizedProduct& p) {
  return gpu().architecture >= 90 && supports_gemv(p) && sm90_layout(p).warps >= kLeastSm90Warps;
}

void launch_gemv_sm90(const QuantizedProduct& p) { launch_plain(p, true); }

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
  const auto storing = [&](Dtype dtype) -> const GpuKernel& {
    return kernel(kHeader, "gemv_transposed", p.w.decoder(), instance_of("LoadX", p.x.dtype),
                  instance_of("Store", dtype), tokens);
  };
  if (splits <= kMostSplitsAtOnce) {
    const Tensor partials = splits > 1 ? empty({tiles, splits, kTileSums}, float32) : Tensor{};
    args.partials = partials.as<float>();
    return launch(storing(p.x.dtype), {{tiles, splits}, kTransposedThreads, 0, true}, args);
  }
  const Tensor partials = empty({splits, p.out.size()}, float32);
  const AddSplitsArgs sum{partials.as<float>(), static_cast<int>(splits), divider_by(p.args.n),
                          args.epilogue};
  args.epilogue.out = partials.data;
  args.epilogue.rows *= splits;
  launch(storing(float32), {{tiles, 1, splits}, kTransposedThreads, 0, true}, args);
  launch(kernel(kHeader, "add_splits", instance_of("Store", p.x.dtype)),
         {ceil_div(p.out.size(), kWarp), kAddSplitsThreads, 0, true}, sum);
}

}  // namespace brazen::cuda
