#include "core/schedule/cache.h"

#include <algorithm>
#include <unordered_map>

#include "core/runtime/timeline.h"

namespace brazen {
namespace {

constexpr size_t kMaxSchedules = 256;
// A vertex costs up to a kilobyte, and a training step of a 70B model has some 30,000.
constexpr int64_t kMaxVertices = int64_t{1} << 17;

class Cache {
 public:
  std::shared_ptr<CachedSchedule> get(Capture& capture) {
    std::shared_ptr<CachedSchedule> entry = latest_.lock();
    if (!entry || !entry->serves(capture)) {
      const uint64_t hash = capture.dag.hash();
      auto [found, end] = entries_.equal_range(hash);
      while (found != end && !found->second->serves(capture)) ++found;
      latest_ = entry = found != end ? found->second : make(capture, hash);
    }
    ++entry->uses;
    entry->last_use = ++clock_;
    return entry;
  }

 private:
  std::shared_ptr<CachedSchedule> make(Capture& capture, uint64_t hash) {
    const timeline::Span span("schedule", [&] { return cat(capture.dag.size(), " values"); });
    capture.measure_arguments();
    auto entry = std::make_shared<CachedSchedule>(capture);
    if (entry->dag.size() > kMaxVertices) return entry;
    vertices_ += entry->dag.size();
    while (vertices_ > kMaxVertices || entries_.size() == kMaxSchedules) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& each) { return each.second->last_use; });
      vertices_ -= oldest->second->dag.size();
      entries_.erase(oldest);
    }
    entries_.emplace(hash, entry);
    return entry;
  }

  std::unordered_multimap<uint64_t, std::shared_ptr<CachedSchedule>> entries_;
  std::weak_ptr<CachedSchedule> latest_;
  int64_t vertices_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace

std::shared_ptr<CachedSchedule> schedule_for(Capture& capture) {
  static Cache& cache = *new Cache;  // Never destroyed: threads may outlive main.
  return cache.get(capture);
}

}  // namespace brazen
