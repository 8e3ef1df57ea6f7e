#include "machine/device.h"

#include <algorithm>
#include <cstdlib>

namespace simulator {
namespace {

u64 setting(const char* name, u64 otherwise) {
  const char* value = std::getenv(name);
  if (!value || !*value) return otherwise;
  char* end = nullptr;
  const u64 number = std::strtoull(value, &end, 10);
  if (*end || number == 0) fault("%s must be a positive whole number, not '%s'", name, value);
  return number;
}

Device describe() {
  const int arch = setting("BRAZEN_SIM_ARCH", 90);
  if (arch != 75 && arch != 80 && arch != 90) fault("BRAZEN_SIM_ARCH must be 75, 80 or 90");
  const char* order = std::getenv("BRAZEN_SIM_ORDER");
  const bool turing = arch == 75;
  return {.arch = arch,
          .processors = int(setting("BRAZEN_SIM_PROCESSORS", 4)),
          .memory = setting("BRAZEN_SIM_MEMORY", u64{4} << 30),
          .processor_threads = turing ? 1024u : 2048u,
          .processor_blocks = turing ? 16u : 32u,
          .processor_shared = (turing       ? 64u
                               : arch == 80 ? 164u
                                            : 228u) *
                              1024,
          .reserved_shared = turing ? 0u : 1024u,
          .reverse_warps = order && std::string_view(order) == "reverse"};
}

}  // namespace

u32 Device::occupancy(u32 threads, u64 shared) const {
  const u64 footprint = round_up(std::max<u64>(shared + reserved_shared, 1), 128);
  return std::min<u64>({processor_blocks, processor_threads / round_up(threads, kLanes),
                        processor_shared / footprint});
}

const Device& device() {
  static const Device described = describe();
  return described;
}

}  // namespace simulator
