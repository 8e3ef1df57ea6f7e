#pragma once

// Decides what each step computes: a token for every sequence that is decoding, and chunks of
// prompts up to a budget. Sequences are served in the order in which they came. When pages run out,
// the youngest is preempted, and is computed again later from what the prefix cache still has.

#include <deque>

#include "engine/page_manager.h"

namespace brazen::engine {

using SequencePointer = std::shared_ptr<Sequence>;

class Scheduler {
 public:
  /// The runners are the model's, and perhaps the draft model's.
  Scheduler(const Settings& settings, const std::vector<Runner*>& runners);

  void add(SequencePointer sequence);
  /// Call it whenever a sequence has gained a token.
  void observe(Sequence& sequence) const;
  SequencePointer find(int64_t id) const;
  void remove(const SequencePointer& sequence);
  /// For logits that are not finite at a position. The cause may be another request's later token,
  /// since a NaN spreads over its whole chunk. So the pages are discarded, and the sequence is
  /// computed again in private. Gives false if that is how it was computed.
  bool retry(const SequencePointer& sequence, int64_t position);
  bool is_empty() const { return running_.empty() && waiting_.empty(); }

  /// The next step's chunks, with their pages. It is empty if no sequence has work.
  Chunks plan();
  /// Sequences that `plan` has removed, since memory cannot hold them even alone.
  std::vector<SequencePointer> take_starved() { return std::exchange(starved_, {}); }
  /// Whether the next step needs nothing of the tokens that are unread but their values.
  bool can_run_ahead() const;

  /// Records that a sequence's first `count` tokens are in its caches, and shares what it can.
  void advance(Sequence& sequence, int64_t count);

  void add_statistics(std::map<std::string, int64_t>& statistics) const;

 private:
  void admit();
  bool start(Sequence& sequence);
  bool shares_prefix_being_computed(const Sequence& sequence, int64_t matched) const;
  void reserve_or_preempt();
  /// Sequences can share a step if their adapters are in one group.
  int group_of(const Sequence& sequence) const;
  int next_group() const;

  bool has_single_token(const Sequence& sequence) const;
  void add_single_tokens(Chunks& chunks, int group) const;
  bool is_long(const Sequence& sequence) const;
  void add_prompts(Chunks& chunks, int group);
  int64_t recurrent_chunk_end(const Sequence& sequence, int64_t end) const;
  int64_t last_boundary(const Sequence& sequence) const;
  DraftCosts lookup_costs() const;
  bool ever_drafts(const Sequence& sequence) const;
  bool may_draft(const Sequence& sequence) const;
  void add_drafts(Chunk& chunk);

  const Settings settings_;
  const bool is_paged_, has_draft_model_;
  PageManager pages_;
  std::vector<SequencePointer> running_, starved_;
  std::deque<SequencePointer> waiting_;
  int last_group_ = 0;
  bool long_prompt_went_first_ = false;
  std::map<int, bool> last_was_prompt_;  ///< For each group.
  int64_t prompt_tokens_ = 0, cached_tokens_ = 0, preemptions_ = 0;
};

}  // namespace brazen::engine
