// Chooses how to compute a quantized product. The figures here were measured on an H100.

#include "cuda/quant/tiers.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "core/error.h"
#include "cuda/gpu.h"

namespace brazen::cuda {
namespace {

constexpr const char* kVariable = "BRAZEN_QMM_TIER";
constexpr int kFewestTokens = 16, kMaxSplits = 32;
/// What a block's own variables and the driver take of shared memory.
constexpr int kReservedBytes = 2304;

/// What BRAZEN_QMM_TIER asks for: "tier[:tokens[:splits]]". A 0 leaves the choice open.
struct Request {
  std::optional<Tier> tier;
  int tokens = 0, splits = 0;
  int weight_slots = 0, x_slots = 0, small = 0;
};

Request parse_request(const std::string_view text) {
  constexpr std::string_view kNames[] = {"few_rows", "general", "mma", "wgmma", "dense", "auto"};
  const std::string_view name = text.substr(0, text.find(':'));
  const auto index = std::ranges::find(kNames, name) - kNames;
  Request request;
  if (index <= static_cast<int>(Tier::dense)) request.tier = static_cast<Tier>(index);
  const char *at = text.data() + name.size(), *end = text.data() + text.size();
  for (int* number : {&request.tokens, &request.splits, &request.weight_slots, &request.x_slots,
                      &request.small}) {
    if (end - at > 1 && *at == ':') at = std::from_chars(at + 1, end, *number).ptr;
  }
  const bool is_tile = std::has_single_bit(static_cast<unsigned>(request.tokens)) &&
                       request.tokens >= kFewestTokens && request.tokens <= 256;
  if (index == std::ssize(kNames) || at != end || (request.tokens != 0 && !is_tile) ||
      request.splits < 0 || request.splits > kMaxSplits) {
    fail("cuda", kVariable,
         " must be auto, few_rows, general, mma, wgmma or dense, then perhaps "
         ":tokens (16, 32, ... 256) and :splits (up to ",
         kMaxSplits, "), not '", text, "'.");
  }
  return request;
}

Request current_request() {
  // Only a process that has the variable at its first product goes on looking at it.
  static const bool is_watched = std::getenv(kVariable) != nullptr;
  const char* text = is_watched ? std::getenv(kVariable) : nullptr;
  return text == nullptr || *text == 0 ? Request{} : parse_request(text);
}

bool can_run(Tier tier, const QuantizedProduct& p) {
  const Products& args = p.args;
  if (tier == Tier::few_rows) return true;
  if (tier == Tier::dense) return !args.gathered && args.count == 1;
  if (args.gathered && std::max(args.count, args.w_count) > INT32_MAX) return false;
  if (tier == Tier::general) return true;
  return is_half(p.x.dtype) && args.k <= kLongestTensorSum &&
         (tier == Tier::mma ? gpu().architecture >= 80 : gpu().architecture == 90);
}

/// How many tokens meet a matrix of weights, on average.
int64_t tokens_per_matrix(const Products& args) {
  return args.gathered ? args.m * args.count / std::min(args.count, args.w_count) : args.m;
}

Tier best_tier(const QuantizedProduct& p) {
  const Products& args = p.args;
  const int64_t tokens = tokens_per_matrix(args);
  if (args.m <= kFewRows && tokens <= std::max<int64_t>(args.m, 2)) return Tier::few_rows;
  const Tier fused = can_run(Tier::wgmma, p) ? Tier::wgmma
                     : can_run(Tier::mma, p) ? Tier::mma
                                             : Tier::general;
  const int64_t dense_from = fused == Tier::general ? 48
                             : fused == Tier::mma   ? 256
                             : p.transpose          ? 8192
                                                    : 1024;
  if (tokens >= dense_from && can_run(Tier::dense, p)) return Tier::dense;
  return can_run(fused, p) ? fused : Tier::few_rows;
}

/// The deepest rings that let `blocks` blocks share a multiprocessor. They have no bytes if none
/// do.
Rings rings_within(const QuantizedProduct& p, Tier tier, int tokens, int blocks,
                   const Request& request) {
  const quant::Format& format = *p.w.format;
  const auto scale_bytes = static_cast<int>(format.has_scales() ? p.w.parts[1].itemsize() : 0);
  const int weight_bytes =
      Window(format.group_size, format.block_bytes, scale_bytes, format.has_biases(), p.transpose)
          .slot_bytes();
  const int panels = tier == Tier::wgmma ? panels_per_slot(tokens, p.transpose)
                                         : step_length(p.transpose) / kPanel;
  const int x_bytes = panels * tokens * kPanelRowBytes;
  const int fixed = kSharedAlignment + (p.transpose ? 0 : step_length(false) * kTileRowBytes);
  const int room = gpu().shared_bytes / blocks - kReservedBytes - fixed;
  // A step of a wide tile takes longer than a read from memory.
  const int deepest = request.weight_slots > 0 ? request.weight_slots
                      : tokens == 256          ? 1
                      : tokens == 128          ? 2
                                               : kMaxWeightSlots;
  for (int slots = deepest; slots > 0; --slots) {
    const int fitting = (room - slots * weight_bytes) / x_bytes;
    const int fewest = tier == Tier::mma ? slots + 1 : slots > 1 && !request.x_slots ? 4 : 3;
    const int x_slots = tier == Tier::mma
                            ? fewest
                            : std::min(fitting, request.x_slots ? request.x_slots : kMaxXSlots);
    if (fitting >= fewest)
      return {x_slots, slots, fixed + slots * weight_bytes + x_slots * x_bytes};
  }
  return {};
}

Rings rings_for(const QuantizedProduct& p, Tier tier, int tokens, int64_t blocks,
                const Request& request) {
  if (tokens <= 64 && blocks > gpu().processors && !request.weight_slots) {
    if (const Rings shared = rings_within(p, tier, tokens, 2, request); shared.bytes > 0)
      return shared;
  }
  return rings_within(p, tier, tokens, 1, request);
}

int64_t output_tiles(const Products& args, int tokens) {
  return token_tiles(args, tokens) * ceil_div(args.n, kTileColumns);
}

/// Roughly the clock cycles that a choice takes.
int64_t cycles_of(const Products& args, const TierChoice& choice) {
  const int per_token = choice.tier == Tier::wgmma ? 17 : choice.tier == Tier::mma ? 36 : 400;
  const int64_t per_256 = std::max(1200 + 4 * choice.tokens, per_token * choice.tokens);
  const int64_t to_store = 3000 + 12 * choice.tokens;
  const int64_t to_join =
      choice.splits == 1 ? 0 : 2500 + choice.splits * (100 + 16 * choice.tokens);
  const int64_t waves =
      ceil_div(output_tiles(args, choice.tokens) * choice.splits, gpu().processors);
  return waves * (ceil_div(args.k, int64_t{256} * choice.splits) * per_256 + to_store + to_join);
}

int best_splits(const Products& args, TierChoice choice) {
  const int64_t most =
      std::min({int64_t{kMaxSplits}, args.k / 256,
                int64_t{2} * gpu().processors / output_tiles(args, choice.tokens)});
  int best = choice.splits = 1;
  int64_t least = cycles_of(args, choice);
  while (++choice.splits <= most) {
    if (const int64_t cycles = cycles_of(args, choice); cycles < least) {
      least = cycles;
      best = choice.splits;
    }
  }
  return best;
}

/// Nothing if no tile fits in shared memory.
std::optional<TierChoice> best_tiles(const QuantizedProduct& p, Tier tier, const Request& request) {
  const Products& args = p.args;
  const int widest =
      std::min(tier == Tier::wgmma ? 256 : 64, request.tokens > 0 ? request.tokens : 256);
  // Some matrices get more than the average.
  const int64_t wanted = tokens_per_matrix(args) * (args.gathered ? 2 : 1);
  std::optional<TierChoice> best;
  for (int tokens = kFewestTokens; tokens <= widest; tokens *= 2) {
    TierChoice choice{tier, tokens};
    choice.splits = request.splits > 0 ? request.splits : best_splits(args, choice);
    choice.rings = rings_for(p, tier, tokens, output_tiles(args, tokens) * choice.splits, request);
    if (choice.rings.bytes == 0) break;
    if (!best || request.tokens > 0 || args.gathered ||
        cycles_of(args, choice) < cycles_of(args, *best))
      best = choice;
    if (request.tokens == 0 && tokens >= wanted) break;
  }
  if (best && args.gathered && best->tokens >= 128 && best->splits == 1 && request.small != 1) {
    best->small_tokens = request.small ? request.small : best->tokens / 4;
    best->small_rings =
        rings_for(p, tier, best->small_tokens, output_tiles(args, best->tokens), {});
  }
  return best;
}

}  // namespace

TierChoice choose_tier(const QuantizedProduct& product) {
  const Request request = current_request();
  const Tier tier =
      request.tier && can_run(*request.tier, product) ? *request.tier : best_tier(product);
  if (tier == Tier::few_rows || tier == Tier::dense) return {tier};
  if (tier != Tier::general) {
    if (const auto tiles = best_tiles(product, tier, request)) return *tiles;
  }
  TierChoice choice;
  choice.splits = request.splits > 0 ? request.splits : best_splits(product.args, choice);
  return choice;
}

}  // namespace brazen::cuda
