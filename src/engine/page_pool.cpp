#include "engine/page_pool.h"

#include <algorithm>

namespace brazen::engine {

PagePool::PagePool(const Settings& settings, std::function<bool(int64_t)> grow)
    : settings_(settings), grow_(std::move(grow)), limit_(settings.page_limit) {}

std::vector<int32_t> PagePool::match(int adapter, std::span<const int32_t> tokens) const {
  std::vector<int32_t> path;
  Key key{-1 - adapter, {}};
  for (const size_t size = settings_.page_size; tokens.size() >= size;
       tokens = tokens.subspan(size)) {
    key.second.assign(tokens.begin(), tokens.begin() + settings_.page_size);
    const auto found = tree_.find(key);
    if (found == tree_.end()) break;
    path.push_back(key.first = found->second);
  }
  return path;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0) unused_.erase(pages_[page].unused_place);
}

void PagePool::release(std::span<const int32_t> path) {
  for (auto at = path.rbegin(); at != path.rend(); ++at) {
    Page& page = pages_[*at];
    if (--page.holders > 0) continue;
    if (page.place) {
      page.unused_place = unused_.insert(unused_.end(), *at);
    } else {
      free_.push_back(*at);
    }
  }
}

bool PagePool::can_add_page() {
  if (std::ssize(pages_) < capacity_) return true;
  if (capacity_ == limit_ || cached() > settings_.cached_pages) return false;
  // Each growth copies the pools and traces the model again, and each spare page is resident.
  const int64_t wanted = std::min(limit_, std::max(settings_.first_pages, capacity_ * 3 / 2 + 1));
  if (grow_(wanted)) {
    capacity_ = wanted;
    return true;
  }
  limit_ = capacity_ + (wanted - capacity_) / 2;
  return can_add_page();
}

void PagePool::discard(int32_t first) {
  for (std::vector<int32_t> left{first}; !left.empty();) {
    const int32_t id = left.back();
    left.pop_back();
    Page& page = pages_[id];
    if (!page.place) continue;
    tree_.erase(*page.place);
    for (auto child = tree_.lower_bound({id, {}}); child != tree_.end() && child->first.first == id;
         ++child) {
      left.push_back(child->second);
    }
    if (has_snapshot(id)) snapshots_.remove(id);
    if (page.holders == 0) {
      unused_.erase(page.unused_place);
      free_.push_back(id);
    }
    page = {.holders = page.holders};
  }
}

int32_t PagePool::allocate() {
  if (free_.empty()) {
    if (can_add_page()) {
      free_.push_back(static_cast<int32_t>(pages_.size()));
      pages_.emplace_back();
    } else if (!unused_.empty()) {
      discard(unused_.front());
    } else {
      return -1;
    }
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].holders = 1;
  return page;
}

int32_t PagePool::share(int32_t page, int adapter, int32_t parent,
                        std::span<const int32_t> tokens) {
  if (parent >= 0 && !pages_[parent].place) return page;
  const auto [place, is_new] = tree_.try_emplace(
      Key{parent < 0 ? -1 - adapter : parent, Tokens(tokens.begin(), tokens.end())}, page);
  if (is_new) {
    pages_[page].place = place;
  } else {
    hold(place->second);
    release({&page, 1});
  }
  return place->second;
}

void PagePool::keep_snapshot(int32_t page, Snapshot snapshot) {
  if (!pages_[page].place || has_snapshot(page)) return;
  pages_[page].snapshot = std::move(snapshot);
  snapshots_.push_back(page);
  if (std::ssize(snapshots_) > settings_.max_snapshots) {
    pages_[snapshots_.front()].snapshot.clear();
    snapshots_.pop_front();
  }
}

const Snapshot& PagePool::use_snapshot(int32_t page) {
  snapshots_.splice(snapshots_.end(), snapshots_, std::ranges::find(snapshots_, page));
  return pages_[page].snapshot;
}

}  // namespace brazen::engine
