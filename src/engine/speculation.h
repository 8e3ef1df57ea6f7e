#pragma once

// What to draft, and how much. It depends on tokens alone and never on timings, so that a run
// repeats itself, and so that ranks agree.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace brazen::engine {

inline constexpr int64_t kMaxDrafts = 15;

/// What steps cost, in units of one more token's cost.
struct DraftCosts {
  double step;        ///< A sequence's share of a step without drafts.
  double each_draft;  ///< To make and verify one.
};

/// A running estimate of how often a guess is right.
class HitRate {
 public:
  explicit HitRate(double prior) : rate_(prior) {}
  double operator()() const { return rate_; }
  void observe(bool is_hit);

 private:
  double rate_;
  int weight_ = 4;
};

/// Prompt lookup: guesses that the text goes on as it did after the longest earlier match of its
/// end. Each guess is checked whether or not it was drafted, so backing off loses no information.
class Lookup {
 public:
  /// Call it whenever `tokens` has grown by one, and once for the prompt.
  void observe(std::span<const int32_t> tokens);
  /// How many tokens are worth drafting.
  int64_t count(DraftCosts costs) const;
  std::vector<int32_t> draft(std::span<const int32_t> tokens, int64_t count) const;

 private:
  static size_t class_of(int64_t length);

  int64_t next_ = 0;    ///< Where the guess is.
  int64_t length_ = 0;  ///< Of the match.
  /// For matches of 1, 2, 3 or 4, 5 to 8, 9 to 16, and more tokens.
  std::array<HitRate, 6> rates_{HitRate(0.1),  HitRate(0.25), HitRate(0.45),
                                HitRate(0.65), HitRate(0.8),  HitRate(0.9)};
};

/// The same decision for a draft model, whose guesses are known only when they are made.
class DraftRate {
 public:
  int64_t count(DraftCosts costs);
  void observe(int64_t drafted, int64_t accepted);

 private:
  HitRate rate_{0.7};
  int idle_steps_ = 0;
};

}  // namespace brazen::engine
