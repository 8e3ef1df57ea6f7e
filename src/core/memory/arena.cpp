#include "core/memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "core/layout.h"

namespace brazen {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// Address space is free until it is touched, and larger mappings leave fewer ragged ends.
constexpr int64_t kMapping = int64_t{128} << 20;

/// The part of a range that is whole system pages, which on some processors exceed Arena::kPage.
std::pair<std::byte*, int64_t> whole_pages(std::byte* data, int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<int64_t>(data);
  const int64_t skipped = round_up(address, page) - address;
  return {data + skipped, std::max<int64_t>(0, bytes - skipped) / page * page};
}

void unmap(std::byte* data, int64_t bytes) {
  const auto [start, length] = whole_pages(data, bytes);
  munmap(start, length);
}

}  // namespace

Arena::Range Arena::FreeList::add(std::byte* data, int64_t bytes) noexcept {
  if (const auto after = by_address.find(data + bytes); after != by_address.end()) {
    bytes += after->second;
    remove({after->second, after->first});
  }
  if (auto before = by_address.lower_bound(data); before != by_address.begin()) {
    --before;
    if (before->first + before->second == data) {
      data = before->first;
      bytes += before->second;
      remove({before->second, before->first});
    }
  }
  try {
    by_address.emplace(data, bytes);
    by_size.insert({bytes, data});
  } catch (const std::bad_alloc&) {
    by_address.erase(data);
    unmap(data, bytes);
    return {};
  }
  total += bytes;
  return {bytes, data};
}

void Arena::FreeList::remove(Range range) {
  by_address.erase(range.data);
  by_size.erase(range);
  total -= range.bytes;
}

std::byte* Arena::take(FreeList& list, int64_t bytes) {
  const auto best = list.by_size.lower_bound({bytes, nullptr});
  if (best == list.by_size.end()) return nullptr;
  const Range range = *best;
  list.remove(range);
  if (range.bytes > bytes) list.add(range.data + bytes, range.bytes - bytes);
  return range.data;
}

std::byte* Arena::take_fresh(int64_t bytes) {
  if (std::byte* data = take(fresh_, bytes)) return data;
  // Under a limit on address space, there may be room for the request but not for a whole mapping.
  return (bytes < kMapping && map(kMapping)) || map(bytes) ? take(fresh_, bytes) : nullptr;
}

bool Arena::map(int64_t bytes) {
  const int64_t length = round_up(bytes, kHugePage);
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  const auto address = reinterpret_cast<int64_t>(mapped);
  const int64_t skipped = round_up(address, kHugePage) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + length, kHugePage - skipped);
  madvise(start, length, MADV_HUGEPAGE);  // Only advice: small pages work too.
  fresh_.add(start, length);
  return true;
}

void Arena::trim_to(int64_t bytes) {
  while (resident_.total > std::max<int64_t>(bytes, 0)) {
    const Range range = *resident_.by_size.begin();
    resident_.remove(range);
    const auto [pages, page_bytes] = whole_pages(range.data, range.bytes);
    madvise(pages, page_bytes, MADV_DONTNEED);
    if (const Range merged = fresh_.add(range.data, range.bytes); merged.bytes >= kMapping) {
      fresh_.remove(merged);
      unmap(merged.data, merged.bytes);
    }
  }
}

void Arena::unmap_unused() {
  trim_to(0);
  for (const auto& [data, bytes] : std::exchange(fresh_, {}).by_address) unmap(data, bytes);
}

}  // namespace brazen
