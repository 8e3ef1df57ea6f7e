#pragma once

// Which pages of a pool are held by sequences, which are only cached, and which are free.

#include <deque>
#include <functional>
#include <list>

#include "brazen/engine.h"

namespace brazen::engine {

class PagePool {
 public:
  /// `grow` makes room for that many pages, or gives false if memory is short. `evict` is given the
  /// cached page that was used least recently, and must `uncache` it.
  PagePool(PoolSize size, std::function<bool(int64_t)> grow, std::function<void(int32_t)> evict);

  /// Holds a page whose contents nobody needs. Gives -1 if there is none.
  int32_t allocate();
  void hold(int32_t page);
  void release(int32_t page);
  bool is_held(int32_t page) const { return pages_[page].holders > 0; }

  /// Has a held page keep its contents once it is released, for as long as there is room.
  void cache(int32_t page) { pages_[page].is_cached = true; }
  void uncache(int32_t page);

  int64_t limit() const { return size_.limit; }
  int64_t held() const { return std::ssize(pages_) - std::ssize(free_) - only_cached(); }
  int64_t only_cached() const { return std::ssize(unused_); }

 private:
  struct Page {
    int32_t holders = 0;
    bool is_cached = false;
    std::list<int32_t>::iterator place;  ///< In `unused_`, if it is cached and not held.
  };

  bool can_add_page();

  PoolSize size_;
  const std::function<bool(int64_t)> grow_;
  const std::function<void(int32_t)> evict_;
  int64_t capacity_ = 0;
  std::deque<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> unused_;  ///< The least recently used first.
};

}  // namespace brazen::engine
