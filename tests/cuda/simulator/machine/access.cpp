#include "machine/access.h"

namespace simulator {

void Access::find(int lane, u64 address, u64 size, u64 alignment) {
  warp_.culprit = lane;
  if (address & (alignment - 1)) {
    fault("the address 0x%lx is misaligned: it must be a multiple of %lu", address, alignment);
  }
  Space space = space_;
  if (space == Space::generic) {
    space = Space::global;
    for (const Space other : {Space::shared, Space::local, Space::param}) {
      // An address just under a window is an overrun of it.
      if (address - window(other) + (u64{1} << 32) < u64{1} << 33) space = other;
    }
  }
  per_lane_ = space == Space::local;
  if (space == Space::global) {
    region_ = allocation_of(address, size);
    return;
  }
  std::vector<u8>& parameters = warp_.launch->parameters;
  const u64 local_bytes = warp_.launch->kernel.local_bytes;
  region_ = space == Space::shared  ? warp_.block->shared
            : space == Space::local ? Region{0, local_bytes, warp_.local + lane * local_bytes}
                                    : Region{0, parameters.size(), parameters.data()};
  if (space_ == Space::generic) region_.start += window(space);
  if (region_.holds(address, size)) return;
  const char* name = space == Space::shared ? "shared" : per_lane_ ? "local" : "parameter";
  fault("%lu bytes at 0x%lx are out of bounds: offset %ld in %lu bytes of %s memory", size, address,
        i64(address - region_.start), region_.size, name);
}

}  // namespace simulator
