#include "engine/page_manager.h"

#include <algorithm>

#include "core/layout.h"

namespace brazen::engine {
namespace {

auto growing(const std::vector<Runner*>& runners, bool is_windowed) {
  return [&runners, is_windowed](int64_t pages) {
    return std::ranges::all_of(runners,
                               [&](Runner* each) { return each->grow(is_windowed, pages); });
  };
}

bool extend(std::vector<int32_t>& pages, int64_t count, PagePool& pool) {
  while (std::ssize(pages) < count) {
    const int32_t page = pool.allocate();
    if (page < 0) return false;
    pages.push_back(page);
  }
  return true;
}

}  // namespace

PageManager::PageManager(const Settings& settings, std::vector<Runner*> runners)
    : settings_(settings),
      runners_(std::move(runners)),
      is_recurrent_(std::ranges::any_of(runners_, &Runner::is_recurrent)),
      pages_(settings.pages, growing(runners_, false), [this](int32_t page) { discard(page); }),
      window_pages_(settings.window_pages, growing(runners_, true),
                    [this](int32_t page) { drop_window_page(page); }) {}

PageManager::Key PageManager::key_of(const Sequence& sequence, int64_t index,
                                     int32_t parent) const {
  const auto first = sequence.tokens.begin() + index * settings_.page_size;
  return {index > 0 ? parent : -1 - sequence.request.adapter, {first, first + settings_.page_size}};
}

int64_t PageManager::first_in_window(int64_t position) const {
  // One more is kept, which is full, for the table to name in place of those before it.
  return std::max<int64_t>((position - settings_.window + 1) / settings_.page_size - 1, 0);
}

std::vector<int32_t> PageManager::match(const Sequence& sequence, int64_t count) const {
  std::vector<int32_t> path;
  while (std::ssize(path) < count / settings_.page_size) {
    const auto found =
        tree_.find(key_of(sequence, std::ssize(path), path.empty() ? 0 : path.back()));
    if (found == tree_.end()) break;
    path.push_back(found->second);
  }
  return path;
}

void PageManager::cut_to_usable(std::vector<int32_t>& path) const {
  int64_t usable = 0, first_with_window = 0;
  for (int64_t length = 1; length <= std::ssize(path); ++length) {
    const Entry& entry = entries_.at(path[length - 1]);
    if (settings_.window > 0 && entry.window_page < 0) first_with_window = length;
    if (first_with_window <= first_in_window(length * settings_.page_size) &&
        (!is_recurrent_ || !entry.snapshot.empty())) {
      usable = length;
    }
  }
  path.resize(usable);
}

bool PageManager::start(Sequence& sequence, std::vector<int32_t> path, int64_t spare) {
  const int64_t size = settings_.page_size;
  sequence.branch = std::ssize(path) * size;
  cut_to_usable(path);
  const int64_t cached = std::ssize(path) * size, first = first_in_window(cached);
  const auto held = std::ranges::count_if(path, [&](int32_t page) { return pages_.is_held(page); });
  if (pages_.held() + ceil_div(sequence.goal(), size) - held + spare > pages_.limit()) return false;
  const int64_t most_in_window = std::min(ceil_div(sequence.goal(), size) - first,
                                          (settings_.window + settings_.step_tokens) / size + 3);
  if (settings_.window > 0 && spare > 0 &&
      window_pages_.held() + most_in_window + spare > window_pages_.limit()) {
    return false;
  }

  for (const int32_t page : path) pages_.hold(page);
  if (settings_.window > 0) {
    sequence.window_start = first;
    for (int64_t at = first; at < std::ssize(path); ++at) {
      window_pages_.hold(sequence.window_pages.emplace_back(entries_.at(path[at]).window_page));
    }
  }
  if (is_recurrent_ && !path.empty()) {
    snapshots_.splice(snapshots_.end(), snapshots_, std::ranges::find(snapshots_, path.back()));
    const std::vector<Arrays>& snapshot = entries_.at(path.back()).snapshot;
    for (size_t i = 0; i < runners_.size(); ++i) runners_[i]->set_state(sequence.id, snapshot[i]);
  }
  sequence.shared_pages = std::ssize(path);
  sequence.pages = std::move(path);
  sequence.computed = sequence.draft_computed = cached;
  if (reserve(sequence, sequence.goal())) return true;
  release(sequence);
  return false;
}

bool PageManager::reserve(Sequence& sequence, int64_t count) {
  const int64_t size = settings_.page_size;
  const int64_t reach = std::min(count, sequence.computed + settings_.step_tokens);
  return extend(sequence.pages, ceil_div(count, size), pages_) &&
         (settings_.window == 0 ||
          extend(sequence.window_pages, ceil_div(reach, size) - sequence.window_start,
                 window_pages_));
}

int64_t PageManager::reserved(const Sequence& sequence) const {
  const int64_t in_window = sequence.window_start + std::ssize(sequence.window_pages);
  const int64_t all = std::ssize(sequence.pages);
  return (settings_.window > 0 ? std::min(all, in_window) : all) * settings_.page_size;
}

void PageManager::release(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pages_.release(sequence.pages.back());
  for (const int32_t page : std::exchange(sequence.window_pages, {})) window_pages_.release(page);
  sequence.shared_pages = sequence.window_start = sequence.computed = sequence.draft_computed = 0;
  for (Runner* runner : runners_) runner->forget(sequence.id);
}

void PageManager::share(Sequence& sequence, int64_t index) {
  const int32_t parent = index > 0 ? sequence.pages[index - 1] : 0;
  if (index > 0 && !entries_.contains(parent)) return;  // It was discarded.
  int32_t& page = sequence.pages[index];
  const auto [place, is_new] = tree_.try_emplace(key_of(sequence, index, parent), page);
  if (is_new) {
    pages_.cache(page);
    entries_.emplace(page, Entry{place});
  } else {
    pages_.hold(place->second);
    pages_.release(std::exchange(page, place->second));
  }
  if (Entry& entry = entries_.at(page); settings_.window > 0 && entry.window_page < 0) {
    entry.window_page = sequence.window_pages[index - sequence.window_start];
    window_pages_.cache(entry.window_page);
    window_owners_[entry.window_page] = page;
  }
}

void PageManager::settle(Sequence& sequence, int64_t count) {
  while (!sequence.is_private && sequence.shared_pages < count / settings_.page_size) {
    share(sequence, sequence.shared_pages++);
  }
  if (settings_.window == 0) return;
  std::vector<int32_t>& pages = sequence.window_pages;
  for (; sequence.window_start < first_in_window(count); ++sequence.window_start) {
    window_pages_.release(pages.front());
    pages.erase(pages.begin());
  }
}

void PageManager::take_snapshot(const Sequence& sequence) {
  const auto found = entries_.find(sequence.pages[sequence.shared_pages - 1]);
  if (found == entries_.end() || !found->second.snapshot.empty()) return;
  for (Runner* runner : runners_) found->second.snapshot.push_back(runner->state(sequence.id));
  snapshots_.push_back(found->first);
  if (std::ssize(snapshots_) > settings_.max_snapshots) {
    entries_.at(snapshots_.front()).snapshot.clear();
    snapshots_.pop_front();
  }
}

void PageManager::drop_window_page(int32_t window_page) {
  entries_.at(window_owners_.extract(window_page).mapped()).window_page = -1;
  window_pages_.uncache(window_page);
}

void PageManager::discard(int32_t first) {
  for (std::vector<int32_t> left{first}; !left.empty();) {
    const int32_t page = left.back();
    left.pop_back();
    const auto found = entries_.find(page);
    if (found == entries_.end()) continue;
    for (auto child = tree_.lower_bound({page, {}});
         child != tree_.end() && child->first.first == page; ++child) {
      left.push_back(child->second);
    }
    const Entry& entry = found->second;
    if (entry.window_page >= 0) drop_window_page(entry.window_page);
    if (!entry.snapshot.empty()) snapshots_.remove(page);
    tree_.erase(entry.place);
    entries_.erase(found);
    pages_.uncache(page);
  }
}

void PageManager::add_statistics(std::map<std::string, int64_t>& statistics) const {
  statistics.insert({{"page_limit", pages_.limit() + window_pages_.limit()},
                     {"pages_in_use", pages_.held() + window_pages_.held()},
                     {"pages_cached", pages_.only_cached() + window_pages_.only_cached()}});
}

}  // namespace brazen::engine
