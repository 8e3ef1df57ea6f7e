#pragma once

// Which pages of the KV cache are in use, and the prefix tree over those that are full.
//
// A page in the tree is found by its parent and its tokens. A sequence holds a whole path, and lets
// go of it from the leaf up. So the page that has been unused the longest is always a leaf.

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <span>

#include "brazen/engine.h"

namespace brazen::engine {

/// The recurrent states after some token: the model's, and the draft model's.
using Snapshot = std::vector<Arrays>;

class PagePool {
 public:
  /// `grow` makes room for that many pages, or gives false if memory is short.
  PagePool(const Settings& settings, std::function<bool(int64_t pages)> grow);

  /// The pages in the tree that `tokens` starts with. They are not yet held.
  std::vector<int32_t> match(int adapter, std::span<const int32_t> tokens) const;
  bool is_held(int32_t page) const { return pages_[page].holders > 0; }
  void hold(int32_t page);
  /// Lets go of a path.
  void release(std::span<const int32_t> path);
  /// Holds a page whose contents nobody needs. Gives -1 if there is none.
  int32_t allocate();

  /// Puts a held, full page in the tree, after `parent` or with -1 first. If the tree has its like,
  /// that one is held in its place. Gives whichever is held.
  int32_t share(int32_t page, int adapter, int32_t parent, std::span<const int32_t> tokens);

  /// Takes a page out of the tree, with all that follow it.
  void discard(int32_t page);

  /// The states at the end of a page in the tree. Only the most recently used are kept.
  void keep_snapshot(int32_t page, Snapshot snapshot);
  bool has_snapshot(int32_t page) const { return !pages_[page].snapshot.empty(); }
  const Snapshot& use_snapshot(int32_t page);

  int64_t limit() const { return limit_; }
  int64_t held() const { return std::ssize(pages_) - std::ssize(free_) - cached(); }
  int64_t cached() const { return std::ssize(unused_); }

 private:
  /// The parent, or for a first page -1 - adapter, and the tokens.
  using Key = std::pair<int32_t, Tokens>;
  using Tree = std::map<Key, int32_t>;

  struct Page {
    int32_t holders = 0;
    std::optional<Tree::iterator> place;
    std::list<int32_t>::iterator unused_place;  ///< Valid if it is in the tree and not held.
    Snapshot snapshot;
  };

  bool can_add_page();

  const Settings settings_;
  const std::function<bool(int64_t)> grow_;
  int64_t limit_, capacity_ = 0;
  std::deque<Page> pages_;
  std::vector<int32_t> free_;
  Tree tree_;
  /// Both have the least recently used first.
  std::list<int32_t> unused_, snapshots_;
};

}  // namespace brazen::engine
