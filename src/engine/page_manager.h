#pragma once

// Gives sequences their pages, and keeps the prefix tree over those that are full.
//
// A page in the tree is found by its parent and its tokens. A sequence holds a whole path, and lets
// go of it from the leaf up, so leaves are evicted first.
//
// Sliding layers have a pool of their own, whose pages a sequence holds only while its window is on
// them. A page in the tree may have such a page with it, and a snapshot of the recurrent states
// after it. A prefix can be used only if it ends with those that the model needs.

#include <span>
#include <unordered_map>

#include "engine/page_pool.h"
#include "engine/runner.h"

namespace brazen::engine {

class PageManager {
 public:
  /// The runners are the model's, and perhaps the draft model's.
  PageManager(const Settings& settings, std::vector<Runner*> runners);

  /// Whether any of the runners has states.
  bool is_recurrent() const { return is_recurrent_; }

  /// The pages in the tree that a sequence's first `count` tokens start with.
  std::vector<int32_t> match(const Sequence& sequence, int64_t count) const;
  /// Starts a sequence after as much of `path` as can be used, with pages up to its goal. Gives
  /// false unless `spare` pages are then left.
  bool start(Sequence& sequence, std::vector<int32_t> path, int64_t spare);
  /// Gives a sequence pages for `count` tokens, as far as one step can reach, or gives false.
  bool reserve(Sequence& sequence, int64_t count);
  /// How many tokens its pages hold.
  int64_t reserved(const Sequence& sequence) const;
  void release(Sequence& sequence);

  /// Once a sequence's first `count` tokens are written for good, shares their pages, and lets go
  /// of those that its window has left.
  void settle(Sequence& sequence, int64_t count);
  /// Keeps the recurrent states, which are at the end of a sequence's shared pages.
  void take_snapshot(const Sequence& sequence);
  /// Takes a page out of the tree, with all that follow it.
  void discard(int32_t page);

  void add_statistics(std::map<std::string, int64_t>& statistics) const;

 private:
  /// The parent, or for a first page -1 - adapter, and the tokens.
  using Key = std::pair<int32_t, Tokens>;
  using Tree = std::map<Key, int32_t>;
  struct Entry {
    Tree::iterator place;
    int32_t window_page = -1;
    std::vector<Arrays> snapshot;  ///< For each runner.
  };

  Key key_of(const Sequence& sequence, int64_t index, int32_t parent) const;
  int64_t first_in_window(int64_t position) const;
  void cut_to_usable(std::vector<int32_t>& path) const;
  void share(Sequence& sequence, int64_t index);
  void drop_window_page(int32_t window_page);

  const Settings settings_;
  const std::vector<Runner*> runners_;
  const bool is_recurrent_;
  PagePool pages_, window_pages_;
  Tree tree_;
  std::unordered_map<int32_t, Entry> entries_;
  std::unordered_map<int32_t, int32_t> window_owners_;
  std::list<int32_t> snapshots_;  ///< The least recently used first.
};

}  // namespace brazen::engine
