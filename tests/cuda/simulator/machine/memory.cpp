#include "machine/memory.h"

#include <cstdlib>
#include <cstring>
#include <map>

namespace simulator {
namespace {

constexpr u64 kAlignment = 256;
// Wide enough that an overrun meets no neighbour.
constexpr u64 kGap = 1 << 20;

// Never destroyed, because a client may free memory while the process exits.
std::map<u64, Region>& allocations() {
  static auto* all = new std::map<u64, Region>;
  return *all;
}

}  // namespace

Region allocate(u64 bytes, bool mapped) {
  // Above every address that Linux gives a process unasked.
  static u64 next = 0x9000'0000'0000;
  auto* host = static_cast<u8*>(std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment)));
  if (!host) return {};
  std::memset(host, kPoison, bytes);
  // No more aligned than a driver promises.
  const Region region{mapped ? reinterpret_cast<u64>(host) : next + kAlignment, bytes, host};
  next += round_up(bytes, kGap) + kGap;
  return allocations()[region.start] = region;
}

u64 release(u64 address) {
  const auto node = allocations().extract(address);
  if (!node) fault("0x%lx is not the start of a live allocation", address);
  std::free(node.mapped().host);
  return node.mapped().size;
}

Region allocation_of(u64 address, u64 bytes) {
  const auto above = allocations().upper_bound(address);
  if (above != allocations().begin()) {
    const Region& below = std::prev(above)->second;
    if (below.holds(address, bytes)) return below;
    if (address - below.start < below.size + kGap / 2) {
      fault("%lu bytes at 0x%lx are out of bounds: offset %lu in an allocation of %lu bytes", bytes,
            address, address - below.start, below.size);
    }
  }
  if (above != allocations().end() && above->first - address < kGap / 2) {
    fault("%lu bytes at 0x%lx are out of bounds: offset -%lu in an allocation of %lu bytes", bytes,
          address, above->first - address, above->second.size);
  }
  fault("%lu bytes at 0x%lx are in no live allocation (freed, or a host or wild pointer)", bytes,
        address);
}

}  // namespace simulator
