// Chooses how to compute a quantized product. The figures were fitted on an H100 and an H200.

#include "cuda/quant/tiers.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "core/error.h"
#include "cuda/device/gpu.h"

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
};

Request parse_request(const std::string_view text) {
  constexpr std::string_view kNames[] = {"few_rows", "strips", "general", "mma",
                                         "wgmma",    "dense",  "auto"};
  const std::string_view name = text.substr(0, text.find(':'));
  const auto index = std::ranges::find(kNames, name) - kNames;
  Request request;
  if (index <= static_cast<int>(Tier::dense)) request.tier = static_cast<Tier>(index);
  const char *at = text.data() + name.size(), *end = text.data() + text.size();
  for (int* number : {&request.tokens, &request.splits}) {
    if (end - at > 1 && *at == ':') at = std::from_chars(at + 1, end, *number).ptr;
  }
  const bool is_tile = std::has_single_bit(static_cast<unsigned>(request.tokens)) &&
                       request.tokens >= kFewestTokens && request.tokens <= 256;
  if (index == std::ssize(kNames) || at != end || (request.tokens != 0 && !is_tile) ||
      request.splits < 0 || request.splits > kMaxSplits) {
    fail("cuda", kVariable,
         " must be auto, few_rows, strips, general, mma, wgmma or dense, then perhaps "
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
  if (tier == Tier::strips) return suits_strips(p);
  if (tier == Tier::dense) return !args.gathered && args.count == 1;
  if (args.gathered && std::max(args.count, args.w_count) > INT32_MAX) return false;
  if (tier == Tier::general) return true;
  return is_half(p.x.dtype) && args.k <= kLongestTensorSum &&
         (tier == Tier::mma ? gpu().architecture >= 80 : gpu().architecture == 90);
}

/// The fastest tier that decodes weights a tile at a time.
Tier tiled_tier(const QuantizedProduct& p) {
  for (const Tier tier : {Tier::wgmma, Tier::mma, Tier::general}) {
    if (can_run(tier, p)) return tier;
  }
  return Tier::few_rows;
}

int64_t matrices_of(const Products& args) {
  return args.gathered ? std::min(args.count, args.w_count) : args.count;
}

bool has_few_rows(const Products& args, Tier tiled) {
  // Tiles take a few microseconds more to start, in which a small product is done.
  constexpr int64_t kSmallProduct = 1 << 26;
  if (args.m <= 2 * kFewRows && args.count * args.m * args.n <= kSmallProduct / args.k) return true;
  // Each product reads its weights for itself, and again for each kFewRows rows.
  const int64_t reads = args.count * ceil_div(args.m, kFewRows);
  if (tiled == Tier::general) return reads <= 4 * matrices_of(args);
  // Gathered products often share a matrix well before there is one for each.
  return reads == args.count && (!args.gathered || 3 * reads <= 2 * args.w_count);
}

/// Every block of strips reads all of x, and short rows leave most of its warps idle.
bool favours_strips(const Products& args) {
  if (args.k < 1024) return false;
  if (args.m <= 8) return true;
  return args.k <= 8192 && (args.m <= 16 || (args.m <= 32 && args.n * args.k <= 1 << 24));
}

/// How many tokens repay decoding all weights to memory for cuBLAS, whose product is faster.
int64_t dense_from(const QuantizedProduct& p, Tier tiled) {
  if (tiled == Tier::general) return is_half(p.x.dtype) ? 16 : 64;
  if (tiled == Tier::mma) return 256;
  if (!p.transpose) return 512;
  // Few columns do not repay arranging x either.
  return std::max<int64_t>(512, 3900 * p.args.n / (p.args.n + 5000));
}

Tier best_tier(const QuantizedProduct& p) {
  const Tier tiled = tiled_tier(p);
  if (favours_strips(p.args) && suits_strips(p)) return Tier::strips;
  if (has_few_rows(p.args, tiled)) return Tier::few_rows;
  return can_run(Tier::dense, p) && p.args.m >= dense_from(p, tiled) ? Tier::dense : tiled;
}

/// The deepest rings that let `blocks` blocks share a multiprocessor, or else none.
Rings rings_within(const QuantizedProduct& p, Tier tier, int tokens, int blocks) {
  const quant::Format& format = *p.w.format;
  const auto scale_bytes = static_cast<int>(format.has_scales() ? p.w.parts[1].itemsize() : 0);
  const Window window(format.group_size, format.block_bytes, scale_bytes, format.has_biases(),
                      p.transpose);
  const bool is_mma = tier == Tier::mma;
  const int panels =
      is_mma ? step_length(p.transpose) / kPanel : panels_per_slot(tokens, p.transpose);
  const int x_bytes = panels * tokens * kPanelRowBytes;
  // A step of a wide tile takes longer than a read from memory, so it needs less in flight.
  for (int slots = std::min(kMaxWeightSlots, 256 / tokens); slots > 0; --slots) {
    const int others = kSharedAlignment + slots * window.slot_bytes() +
                       (p.transpose ? 0 : step_length(false) * kTileRowBytes);
    const int fitting = (gpu().shared_bytes / blocks - kReservedBytes - others) / x_bytes;
    // wgmma refills a slot two turns after it used it.
    if (fitting < (is_mma ? slots + 1 : std::min(slots + 2, 4))) continue;
    const int x_slots = is_mma ? slots + 1 : std::min(fitting, kMaxXSlots);
    return {x_slots, slots, others + x_slots * x_bytes, blocks};
  }
  return {};
}

Rings rings_for(const QuantizedProduct& p, Tier tier, int tokens, int64_t blocks) {
  // Two blocks hide each other's waits. But if there are few, no two should share.
  const bool shares = tokens <= 64 && blocks > gpu().processors;
  const Rings shared = shares ? rings_within(p, tier, tokens, 2) : Rings{};
  return shared.bytes > 0 ? shared : rings_within(p, tier, tokens, 1);
}

int64_t output_tiles(const Products& args, int tokens) {
  return token_tiles(args, tokens) * ceil_div(args.n, kTileColumns);
}

/// Roughly the clock cycles that one block takes.
int64_t block_cycles(const Products& args, Tier tier, int64_t tokens, int64_t splits) {
  const int64_t per_token = tier == Tier::wgmma ? 13 : tier == Tier::mma ? 36 : 500;
  const int64_t to_start_and_store = 3000 + 20 * tokens;
  const int64_t to_join = splits == 1 ? 0 : 1500 + splits * (400 + 18 * tokens);
  return ceil_div(args.k, 256 * splits) * (1450 + per_token * tokens) + to_start_and_store +
         to_join;
}

int64_t cycles_of(const Products& args, const TierChoice& choice) {
  const int64_t waves =
      ceil_div(output_tiles(args, choice.tokens) * choice.splits, gpu().processors);
  return waves * block_cycles(args, choice.tier, choice.tokens, choice.splits);
}

/// The host does not know how gathered tokens are spread, so this is the cycles of the blocks for a
/// sample of matrices that have from a quarter to 7/4 of the average.
int64_t gathered_cycles(const Products& args, const TierChoice& choice) {
  int64_t cycles = 0;
  for (int quarters = 1; quarters < 8; ++quarters) {
    const int64_t tokens = args.m * ceil_div(args.count * quarters, 4 * matrices_of(args));
    const int64_t rest = (tokens - 1) % choice.tokens + 1;
    const int last = rest <= choice.small_tokens ? choice.small_tokens : choice.tokens;
    cycles += (tokens - rest) / choice.tokens * block_cycles(args, choice.tier, choice.tokens, 1) +
              block_cycles(args, choice.tier, last, 1);
  }
  return cycles;
}

int best_splits(const Products& args, TierChoice choice) {
  const int64_t most =
      std::min({int64_t{kMaxSplits}, args.k / 256,
                int64_t{2} * gpu().processors / output_tiles(args, choice.tokens)});
  TierChoice best = choice;
  while (++choice.splits <= most) {
    if (cycles_of(args, choice) < cycles_of(args, best)) best = choice;
  }
  return best.splits;
}

/// Nothing if no tile fits in shared memory.
std::optional<TierChoice> best_tiles(const QuantizedProduct& p, Tier tier, const Request& request) {
  const Products& args = p.args;
  const int widest =
      std::min(tier == Tier::wgmma ? 256 : 64, request.tokens > 0 ? request.tokens : 256);
  const auto cycles = args.gathered ? gathered_cycles : cycles_of;
  std::optional<TierChoice> best;
  for (int tokens = kFewestTokens; tokens <= widest; tokens *= 2) {
    TierChoice choice{tier, tokens};
    choice.splits = request.splits > 0 ? request.splits : best_splits(args, choice);
    const int64_t blocks = output_tiles(args, tokens) * choice.splits;
    choice.rings = rings_for(p, tier, tokens, blocks);
    if (choice.rings.bytes == 0) break;
    if (args.gathered && tokens >= 128 && choice.splits == 1) {
      choice.small_tokens = tokens / 4;
      choice.small_rings = rings_for(p, tier, choice.small_tokens, blocks);
    }
    // The model is too rough to take a wider tile for less than a twentieth.
    if (!best || request.tokens > 0 || cycles(args, choice) * 21 < cycles(args, *best) * 20)
      best = choice;
    if (request.tokens == 0 && !args.gathered && tokens >= args.m) break;
  }
  return best;
}

}  // namespace

TierChoice choose_tier(const QuantizedProduct& product) {
  const Request request = current_request();
  const Tier tier =
      request.tier && can_run(*request.tier, product) ? *request.tier : best_tier(product);
  if (tier == Tier::few_rows || tier == Tier::strips || tier == Tier::dense) return {tier};
  if (tier != Tier::general) {
    if (const auto tiles = best_tiles(product, tier, request)) return *tiles;
  }
  TierChoice choice;
  choice.splits = request.splits > 0 ? request.splits : best_splits(product.args, choice);
  return choice;
}

}  // namespace brazen::cuda
