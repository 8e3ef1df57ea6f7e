#include "cuda/attention/heuristics.h"

#include <algorithm>
#include <cmath>

#include "cuda/kernels/scheduler/args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {
namespace {

bool is_countable(const AttentionShape& shape) {
  return std::max({shape.pairs, shape.rows, shape.keys}) <= kMaxPositions &&
         std::max(shape.key_width, shape.value_width) <= kMaxSliceWidth * kMaxGridHeight;
}

struct RowBytes {
  RowBytes(const AttentionShape& shape, const AttentionPlan& plan)
      : key(tile_row_bytes(plan.kind, plan.key_width * size_of(shape.dtype))),
        both(key + tile_row_bytes(plan.kind, plan.value_width * size_of(shape.dtype))) {}

  int64_t key, both;
};

struct TileChoice {
  MmaKind kind;
  int64_t warps, step, stages = 2;
};

/// The forward pass needs only a slice of the values.
AttentionPlan plan_for(const AttentionShape& shape, TileChoice choice, bool is_backward = false) {
  const auto padded = [=](int64_t width) {
    if (is_backward && width > kMaxSliceWidth) return round_up(width, kMaxSliceWidth);
    return round_up(width, choice.kind == kWgmma ? 64 : 32);
  };
  const int64_t values =
      is_backward ? shape.value_width : std::min<int64_t>(shape.value_width, kMaxSliceWidth);
  return {choice.kind,  padded(shape.key_width), padded(values), choice.warps, choice.step,
          choice.stages};
}

/// From the fastest to the smallest. Three stages mean two warpgroups that take turns.
// clang-format off
constexpr TileChoice kTileChoices[] = {
    {kWgmma, 8, 128, 3}, {kWgmma, 8, 128}, {kWgmma, 8, 64, 3}, {kWgmma, 8, 64}, {kWgmma, 4, 64},
    {kWgmma, 8, 32}, {kWgmma, 4, 32},
    {kMma, 8, 64}, {kMma, 8, 32}, {kMma, 4, 32}, {kMma, 2, 16}, {kMma, 1, 16},
    {kSimt, 8, 32}, {kSimt, 4, 16}, {kSimt, 2, 8}, {kSimt, 1, 8}};
// clang-format on

/// The first choice that the GPU can run, and that fits its shared memory.
std::optional<AttentionPlan> largest_tiles(const AttentionShape& shape, bool is_backward,
                                           int64_t longest) {
  if (!is_countable(shape)) return std::nullopt;
  const MmaKind kind = warp_kind(shape.dtype);
  // `wgmma` pads heads to 64, which would more than undo its gain on the narrowest.
  const bool has_wgmma =
      kind == kMma && gpu().architecture == 90 && std::max(shape.key_width, shape.value_width) > 32;
  for (const TileChoice& choice : kTileChoices) {
    if (choice.kind != kind && !(choice.kind == kWgmma && has_wgmma)) continue;
    if (choice.step > longest) continue;
    // The backward pass has twice the products in a step, and no registers for them at such widths.
    if (is_backward && choice.kind == kWgmma && choice.step < 64) continue;
    AttentionPlan plan = plan_for(shape, choice, is_backward);
    const RowBytes row(shape, plan);
    const int64_t kept = is_backward ? row.both : row.key;
    const int64_t staged = row.both + (is_backward ? int64_t{sizeof(QueryStatistics)} : 0);
    plan.shared_bytes = plan.warps * kWarpRows * kept + plan.stages * plan.step * staged;
    if (plan.shared_bytes <= gpu().shared_bytes) return plan;
  }
  return std::nullopt;
}

/// Past 32, splits pay while merging them takes less time than one of them does.
int64_t most_splits(const AttentionShape& shape, const AttentionPlan& plan) {
  const double rounds =
      static_cast<double>(shape.seen_keys) / static_cast<double>(plan.warps * plan.step);
  return std::max<int64_t>(32,
                           std::lround(std::sqrt(rounds / merge_cost(shape, plan, shape.rows))));
}

/// The shared memory of a decoding kernel: what the block keeps, and what each warp streams.
struct DecodingBytes {
  DecodingBytes(const AttentionShape& shape, const AttentionPlan& plan) {
    const RowBytes row(shape, plan);
    kept = kWarpRows * row.key;
    each = plan.stages * plan.step * (shape.keys_hold_values ? row.key : row.both);
  }
  int64_t warps_in(int64_t bytes) const { return (bytes - kept) / each; }
  int64_t of(int64_t warps) const { return kept + warps * each; }

  int64_t kept, each;
};

AttentionPlan decoding_tiles(const AttentionShape& shape) {
  return plan_for(shape,
                  {warp_kind(shape.dtype), kMaxDecodeWarps, shape.dtype != float32 ? 16 : 8});
}

/// Whether half of the most warps merge a tile's results with one pack of four for each thread.
bool merges_in_half_a_block(const AttentionShape& shape, const AttentionPlan& plan) {
  return std::min<int64_t>(shape.rows, kWarpRows) * plan.value_width <= 2 * kMaxDecodeWarps * kWarp;
}

/// Wider values leave no registers for the long step, and narrower ones room for two blocks.
int64_t longest_step(const AttentionShape& shape) {
  return shape.value_width > 64 && shape.value_width <= 128 ? 128 : 64;
}

}  // namespace

MmaKind warp_kind(Dtype dtype) {
  return dtype == float16 || (dtype == bfloat16 && gpu().architecture >= 80) ? kMma : kSimt;
}

bool fits_shared_memory(Dtype dtype, int64_t key_width, int64_t value_width) {
  AttentionShape shape{};
  shape.dtype = dtype;
  shape.key_width = key_width;
  shape.value_width = value_width;
  return plan_flash_attention(shape).has_value();
}

std::optional<AttentionPlan> plan_flash_decoding(const AttentionShape& shape) {
  const int64_t processors = gpu().processors;
  AttentionPlan plan = decoding_tiles(shape);
  const int64_t blocks =
      shape.pairs * ceil_div(shape.rows, kWarpRows) * ceil_div(shape.value_width, plan.value_width);
  // Each tile of rows reads the keys again, which pays only if the GPU would otherwise be idle.
  const bool is_few =
      shape.rows <= kWarpRows || (blocks <= processors / 2 && shape.seen_keys >= 4 * shape.rows);
  if (!is_few || !is_countable(shape)) return std::nullopt;

  const DecodingBytes bytes(shape, plan);
  const int64_t fitting = bytes.warps_in(gpu().shared_bytes);
  if (fitting < 1) return std::nullopt;
  const int64_t longest = kMaxDecodeWarps * plan.step;
  // Merging splits takes as long as two rounds of steps.
  const bool is_split = shape.seen_keys > 2 * longest && blocks <= kMaxSplitTiles;
  const int64_t splits =
      is_split ? std::clamp<int64_t>(processors / blocks, 1, most_splits(shape, plan)) : 1;
  // Blocks of half the size spread a single round over more multiprocessors.
  const bool is_halved =
      2 * shape.seen_keys <= splits * longest && merges_in_half_a_block(shape, plan);
  plan.warps = std::min<int64_t>(fitting, kMaxDecodeWarps / (is_halved ? 2 : 1));
  plan.shared_bytes = bytes.of(plan.warps);
  const int64_t rounds = std::max<int64_t>(1, ceil_div(shape.seen_keys, plan.warps * plan.step));
  const int64_t rounds_each = ceil_div(rounds, splits);
  plan.splits = ceil_div(rounds, rounds_each);
  plan.split_keys = rounds_each * plan.warps * plan.step;
  return plan;
}

std::optional<AttentionPlan> plan_flash_attention(const AttentionShape& shape) {
  std::optional<AttentionPlan> plan = largest_tiles(shape, false, longest_step(shape));
  // A short prompt on a long cache has too few tiles to fill the GPU.
  if (const int64_t most = most_prefill_splits(shape.seen_keys); plan && most > 1) {
    const int64_t blocks = shape.pairs * ceil_div(shape.rows, plan->warps * kWarpRows) *
                           ceil_div(shape.value_width, kMaxSliceWidth);
    plan->splits = std::clamp<int64_t>(gpu().processors / blocks, 1, most);
  }
  return plan;
}

std::optional<AttentionPlan> plan_flash_backward(const AttentionShape& shape) {
  return largest_tiles(shape, true, 64);
}

std::optional<AttentionPlan> plan_paged_decoding(const AttentionShape& shape, int64_t sequences) {
  AttentionPlan plan = decoding_tiles(shape);
  if (DecodingBytes(shape, plan).warps_in(gpu().shared_bytes) < 1)
    plan = plan_for(shape, {kSimt, kMaxDecodeWarps, 8});
  const DecodingBytes bytes(shape, plan);
  const int64_t slices = ceil_div(shape.value_width, plan.value_width);
  if (bytes.warps_in(gpu().shared_bytes) < 1 || slices > kMaxSplitTiles) return std::nullopt;
  // Two blocks share a multiprocessor if they can, so that one reads while the other merges. The
  // driver keeps a kilobyte for each. But with few sequences, one block keeps up with the memory
  // unless it has to decode, and what counts is how soon it has merged.
  const int64_t alone = bytes.warps_in(gpu().shared_bytes);
  const int64_t paired = bytes.warps_in((gpu().shared_bytes - 1024) / 2);
  const bool is_light = plan.kind == kMma && !shape.is_packed && alone >= 4 &&
                        4 * sequences * shape.pairs <= gpu().processors;
  const int64_t together = paired >= 2 && !is_light ? 2 : 1;
  const bool is_halved = together == 2 || (is_light && merges_in_half_a_block(shape, plan));
  plan.warps =
      std::min<int64_t>(together == 2 ? paired : alone, kMaxDecodeWarps / (is_halved ? 2 : 1));
  plan.shared_bytes = bytes.of(plan.warps);
  plan.splits = std::max<int64_t>(1, together * gpu().processors / slices);
  return plan;
}

std::optional<AttentionPlan> plan_paged_prefill(const AttentionShape& shape) {
  // Codes wait for their step in registers.
  return largest_tiles(shape, false, shape.is_packed ? 64 : longest_step(shape));
}

int64_t few_paged_tokens(const AttentionShape& shape, int64_t sequences, int64_t group_size) {
  // Each tile of rows reads the keys again, which pays only if the GPU would otherwise be idle.
  const int64_t tiles = 2 * sequences * shape.pairs <= gpu().processors ? 4 : 1;
  return std::max<int64_t>(1, tiles * kWarpRows / group_size);
}

float merge_cost(const AttentionShape& shape, const AttentionPlan& plan, int64_t rows) {
  // One block reads the splits. That counts four times, since a cache may be packed to a quarter.
  const int64_t partial = std::min<int64_t>(rows, kWarpRows) * plan.value_width * 4;
  const int64_t round = plan.warps * plan.step * RowBytes(shape, plan).both;
  return static_cast<float>(4 * partial) / static_cast<float>(round);
}

bool repays_mask_spans(const AttentionShape& shape, bool is_ragged) {
  // The pass is one more launch, in which a multiprocessor could have read about 2^15 values. A
  // window hides most of a long cache, but a ragged batch's padding only a part.
  const int64_t values = shape.pairs * shape.seen_keys * (shape.key_width + shape.value_width);
  return values / gpu().processors >= 1 << (is_ragged ? 18 : 16);
}

int64_t section_pairs(const AttentionShape& shape, int64_t tiles, int64_t streamed) {
  const int64_t bytes = streamed * (shape.key_width + shape.value_width) * size_of(shape.dtype);
  const int64_t most = std::max<int64_t>(1, gpu().cache_bytes / 2 / std::max<int64_t>(bytes, 1));
  // With few tiles, the heavy ones of later sections would start too late.
  const int64_t least = ceil_div(2 * gpu().processors, std::max<int64_t>(tiles, 1));
  int64_t sections = std::max<int64_t>(1, shape.pairs / std::max(most, least));
  while (shape.pairs % sections != 0) --sections;
  return shape.pairs / sections;
}

}  // namespace brazen::cuda
