#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace brazen {

/// Hands out whole pages from large mappings that ask for huge pages, so that even a modest array
/// needs few TLB entries. Freed ranges merge with their neighbours and stay resident, which lets a
/// request of any size reuse them without page faults. It has no lock of its own.
class Arena {
 public:
  static constexpr int64_t kPage = 4096;

  /// The smallest resident range that fits, or null. Sizes are multiples of kPage.
  std::byte* take_resident(int64_t bytes) { return take(resident_, bytes); }
  /// Pages that have yet to be touched, or null if the system has none.
  std::byte* take_fresh(int64_t bytes);
  void give_back(std::byte* data, int64_t bytes) { resident_.add(data, bytes); }

  int64_t resident_bytes() const { return resident_.total; }
  /// Returns free pages to the system, the smallest ranges first, until at most `bytes` are left.
  void trim_to(int64_t bytes);
  /// Returns all free pages and their addresses, for when the system has no more.
  void unmap_unused();

 private:
  struct Range {
    int64_t bytes;
    std::byte* data;
    friend auto operator<=>(const Range&, const Range&) = default;
  };

  struct FreeList {
    /// Gives the range after merging. Without memory to list it, unmaps it and gives an empty one.
    Range add(std::byte* data, int64_t bytes) noexcept;
    void remove(Range range);

    std::map<std::byte*, int64_t> by_address;
    std::set<Range> by_size;
    int64_t total = 0;
  };

  static std::byte* take(FreeList& list, int64_t bytes);
  bool map(int64_t bytes);

  FreeList resident_;
  FreeList fresh_;
};

}  // namespace brazen
