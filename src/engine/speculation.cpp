#include "engine/speculation.h"

#include <algorithm>
#include <bit>

namespace brazen::engine {
namespace {

/// Longer matches predict no better, and a text of one repeated token would take quadratic time.
constexpr int64_t kLongestMatch = 17;
/// A rate follows about this many of the last guesses.
constexpr int kRateMemory = 24;
/// A draft model that does not pay is tried again after this many steps.
constexpr int kRetrySteps = 32;
/// A draft must promise this much more than it costs, since both are estimates.
constexpr double kMargin = 1.25;

/// Drafts for as long as one more raises the expected tokens for each unit of time. `chance(i)` is
/// that of draft i being right if those before it are.
template <class Chance>
int64_t best_count(DraftCosts costs, const Chance& chance) {
  double tokens = 1, time = costs.step, all_right = 1;
  int64_t count = 0;
  for (; count < kMaxDrafts; ++count) {
    all_right *= chance(count);
    if (all_right / costs.each_draft < kMargin * tokens / time) break;
    tokens += all_right;
    time += costs.each_draft;
  }
  return count;
}

}  // namespace

void HitRate::observe(bool is_hit) {
  weight_ = std::min(weight_ + 1, kRateMemory);
  rate_ += ((is_hit ? 1 : 0) - rate_) / weight_;
}

size_t Lookup::class_of(int64_t length) {
  return std::bit_width(static_cast<uint64_t>(std::min(length, kLongestMatch) - 1));
}

void Lookup::observe(std::span<const int32_t> tokens) {
  const int64_t last = std::ssize(tokens) - 1;
  if (length_ > 0) {
    const bool is_hit = tokens[next_] == tokens[last];
    rates_[class_of(length_)].observe(is_hit);
    if (is_hit) {
      ++next_;
      ++length_;
      return;
    }
  }
  length_ = 0;
  for (int64_t end = last - 1; end >= 0 && length_ < kLongestMatch; --end) {
    int64_t length = 0;
    while (length <= end && length < kLongestMatch && tokens[end - length] == tokens[last - length])
      ++length;
    if (length > length_) {
      length_ = length;
      next_ = end + 1;
    }
  }
}

int64_t Lookup::count(DraftCosts costs) const {
  if (length_ == 0) return 0;
  return best_count(costs, [&](int64_t i) { return rates_[class_of(length_ + i)](); });
}

std::vector<int32_t> Lookup::draft(std::span<const int32_t> tokens, int64_t count) const {
  // A match that runs into the end of the text repeats.
  const int64_t period = std::ssize(tokens) - next_;
  std::vector<int32_t> drafts(count);
  for (int64_t i = 0; i < count; ++i) drafts[i] = tokens[next_ + i % period];
  return drafts;
}

int64_t DraftRate::count(DraftCosts costs) {
  const int64_t best = best_count(costs, [&](int64_t /*i*/) { return rate_(); });
  if (best == 0 && ++idle_steps_ < kRetrySteps) return 0;
  idle_steps_ = 0;
  return std::max<int64_t>(best, 1);
}

void DraftRate::observe(int64_t drafted, int64_t accepted) {
  for (int64_t i = 0; i < std::min(drafted, accepted + 1); ++i) rate_.observe(i < accepted);
}

}  // namespace brazen::engine
