// Chooses among the attention kernels, and their tiles.

#include <algorithm>

#include "cuda/fast/attention.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Kernels count positions in 32 bits.
constexpr int64_t kMaxCount = int64_t{1} << 29;

bool is_countable(const AttentionShape& shape) {
  return std::max({shape.pairs, shape.rows, shape.keys}) <= kMaxCount &&
         std::max(shape.key_width, shape.value_width) <= kMaxSumWidth * kMaxGridHeight;
}

ProductUnit warp_unit(Dtype dtype) {
  return dtype == float16 || (dtype == bfloat16 && gpu().architecture >= 80) ? kByWarps : kByLanes;
}

/// Tiles for a unit, still without their rows. The forward pass needs only a slice of the values.
AttentionTiles tiles_for(const AttentionShape& shape, ProductUnit unit, bool is_backward = false) {
  const auto padded = [=](int64_t width) {
    if (is_backward && width > kMaxSumWidth) return round_up(width, kMaxSumWidth);
    return round_up(width, unit == kByWarpgroups ? 64 : 32);
  };
  return {
      unit, padded(shape.key_width),
      padded(is_backward ? shape.value_width : std::min<int64_t>(shape.value_width, kMaxSumWidth))};
}

struct RowBytes {
  RowBytes(const AttentionShape& shape, const AttentionTiles& tiles)
      : key(tile_row_bytes(tiles.unit, tiles.key_width * size_of(shape.dtype))),
        both(key + tile_row_bytes(tiles.unit, tiles.value_width * size_of(shape.dtype))) {}

  int64_t key, both;
};

/// The largest tiles that fit, on the fastest unit.
std::optional<AttentionTiles> largest_tiles(const AttentionShape& shape, bool is_backward,
                                            int64_t longest_step) {
  constexpr struct {
    ProductUnit unit;
    int64_t warps, step, stages = 2;
  } kChoices[] = {{kByWarpgroups, 8, 128, 3}, {kByWarpgroups, 8, 128}, {kByWarpgroups, 8, 64, 3},
                  {kByWarpgroups, 8, 64},     {kByWarpgroups, 4, 64},  {kByWarps, 8, 64},
                  {kByWarps, 8, 32},          {kByWarps, 4, 32},       {kByWarps, 2, 16},
                  {kByWarps, 1, 16},          {kByLanes, 8, 32},       {kByLanes, 4, 16},
                  {kByLanes, 2, 8},           {kByLanes, 1, 8}};
  if (!is_countable(shape)) return std::nullopt;
  const ProductUnit unit = warp_unit(shape.dtype);
  // `wgmma` pads heads to 64, which would more than undo its gain on the narrowest.
  const bool by_warpgroups = unit == kByWarps && gpu().architecture == 90 &&
                             std::max(shape.key_width, shape.value_width) > 32;
  for (const auto& choice : kChoices) {
    if (choice.unit != unit && !(choice.unit == kByWarpgroups && by_warpgroups)) continue;
    if (choice.step > longest_step) continue;
    AttentionTiles tiles = tiles_for(shape, choice.unit, is_backward);
    tiles.warps = choice.warps;
    tiles.step = choice.step;
    tiles.stages = choice.stages;
    const RowBytes row(shape, tiles);
    const int64_t kept = is_backward ? row.both : row.key;
    const int64_t staged = row.both + (is_backward ? int64_t{sizeof(QueryStatistics)} : 0);
    tiles.shared_bytes = tiles.warps * kWarpRows * kept + tiles.stages * tiles.step * staged;
    if (tiles.shared_bytes <= gpu().shared_bytes) return tiles;
  }
  return std::nullopt;
}

}  // namespace

std::string AttentionTiles::name(const AttentionShape& shape) const {
  return instance_of("Tiling", shape.dtype, shape.mask ? type_name(*shape.mask) : "NoMask",
                     static_cast<int>(unit), key_width, value_width, warps, step, stages);
}

std::optional<DecodePlan> plan_decode(const AttentionShape& shape) {
  // One block merges the splits, so more would cost it more than they save.
  constexpr int64_t kMaxSplits = 32;
  const int64_t processors = gpu().processors;
  AttentionTiles tiles = tiles_for(shape, warp_unit(shape.dtype));
  tiles.warps = 1;
  tiles.stages = 2;
  tiles.step = tiles.unit == kByWarps || shape.dtype != float32 ? 16 : 8;
  const int64_t blocks = shape.pairs * ceil_div(shape.rows, kWarpRows) *
                         ceil_div(shape.value_width, tiles.value_width);
  // Each tile of rows reads the keys again, which pays only if the GPU would otherwise be idle.
  const bool is_few =
      shape.rows <= kWarpRows || (blocks <= processors / 2 && shape.seen_keys >= 4 * shape.rows);
  if (!is_few || !is_countable(shape)) return std::nullopt;

  const RowBytes row_bytes(shape, tiles);
  const int64_t kept = kWarpRows * row_bytes.key, each = tiles.stages * tiles.step * row_bytes.both;
  const int64_t fitting = (gpu().shared_bytes - kept) / each;
  if (fitting < 1) return std::nullopt;
  const int64_t longest = kMaxDecodeWarps * tiles.step;
  // Merging splits takes as long as two rounds of steps.
  const bool is_split = shape.seen_keys > 2 * longest && blocks <= kMaxSplitTiles;
  const int64_t splits = is_split ? std::clamp<int64_t>(processors / blocks, 1, kMaxSplits) : 1;
  // Blocks of half the size spread a single round over more multiprocessors.
  const bool is_halved = 2 * shape.seen_keys <= splits * longest;
  const int64_t warps = std::min<int64_t>(fitting, kMaxDecodeWarps / (is_halved ? 2 : 1));
  const int64_t rounds = std::max<int64_t>(1, ceil_div(shape.seen_keys, warps * tiles.step));
  const int64_t rounds_each = ceil_div(rounds, splits);
  tiles.shared_bytes = kept + warps * each;
  return DecodePlan{tiles, warps, ceil_div(rounds, rounds_each), rounds_each * warps * tiles.step};
}

std::optional<AttentionTiles> plan_prefill(const AttentionShape& shape) {
  // Wider values leave no registers for the long step, and narrower ones room for two blocks.
  const bool takes_long_steps = shape.value_width > 64 && shape.value_width <= 128;
  return largest_tiles(shape, false, takes_long_steps ? 128 : 64);
}

std::optional<AttentionTiles> plan_backward(const AttentionShape& shape) {
  return largest_tiles(shape, true, 64);
}

BlockOrder order_blocks(int64_t pairs, int64_t tiles, int64_t bytes) {
  const int64_t most = std::max<int64_t>(1, gpu().cache_bytes / 2 / std::max<int64_t>(bytes, 1));
  // With few tiles, the heavy ones of later sections would start too late.
  const int64_t least = ceil_div(2 * gpu().processors, std::max<int64_t>(tiles, 1));
  int64_t sections = std::max<int64_t>(1, pairs / std::max(most, least));
  while (pairs % sections != 0) --sections;
  return {divider_by(pairs / sections), divider_by(tiles)};
}

}  // namespace brazen::cuda
