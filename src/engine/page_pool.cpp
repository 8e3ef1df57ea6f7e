#include "engine/page_pool.h"

#include <algorithm>

namespace brazen::engine {

PagePool::PagePool(PoolSize size, std::function<bool(int64_t)> grow,
                   std::function<void(int32_t)> evict)
    : size_(size), grow_(std::move(grow)), evict_(std::move(evict)) {}

bool PagePool::can_add_page() {
  if (std::ssize(pages_) < capacity_) return true;
  while (capacity_ < size_.limit && only_cached() <= size_.cached) {
    // Each growth copies the pools and traces the model again, and each spare page is resident.
    const int64_t wanted = std::min(size_.limit, std::max(size_.first, capacity_ * 3 / 2 + 1));
    if (grow_(wanted)) {
      capacity_ = wanted;
      return true;
    }
    size_.limit = capacity_ + (wanted - capacity_) / 2;
  }
  return false;
}

int32_t PagePool::allocate() {
  if (free_.empty()) {
    if (can_add_page()) {
      free_.push_back(static_cast<int32_t>(pages_.size()));
      pages_.emplace_back();
    } else if (!unused_.empty()) {
      evict_(unused_.front());
    } else {
      return -1;
    }
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].holders = 1;
  return page;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0) unused_.erase(pages_[page].place);
}

void PagePool::release(int32_t id) {
  Page& page = pages_[id];
  if (--page.holders > 0) return;
  if (page.is_cached) {
    page.place = unused_.insert(unused_.end(), id);
  } else {
    free_.push_back(id);
  }
}

void PagePool::uncache(int32_t page) {
  hold(page);
  pages_[page].is_cached = false;
  release(page);
}

}  // namespace brazen::engine
