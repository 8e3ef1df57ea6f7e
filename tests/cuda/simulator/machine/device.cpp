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

/// The limits of one multiprocessor, from the CUDA programming guide.
struct Architecture {
  int number;
  u32 threads, blocks, shared_kilobytes;
};
constexpr Architecture kArchitectures[] = {{75, 1024, 16, 64},
                                           {80, 2048, 32, 164},
                                           {86, 1536, 16, 100},
                                           {90, 2048, 32, 228},
                                           {120, 1536, 24, 100}};

bool is_set_to(const char* name, std::string_view wanted) {
  const char* value = std::getenv(name);
  return value && value == wanted;
}

Device describe() {
  const int arch = setting("BRAZEN_SIM_ARCH", 90);
  const auto limits = std::ranges::find(kArchitectures, arch, &Architecture::number);
  if (limits == std::end(kArchitectures)) fault("BRAZEN_SIM_ARCH must be 75, 80, 86, 90 or 120");
  return {.arch = arch,
          .processors = int(setting("BRAZEN_SIM_PROCESSORS", 4)),
          .memory = setting("BRAZEN_SIM_MEMORY", u64{4} << 30),
          .processor_threads = limits->threads,
          .processor_blocks = limits->blocks,
          .processor_shared = limits->shared_kilobytes * 1024,
          .reserved_shared = arch == 75 ? 0u : 1024u,
          .reverse_warps = is_set_to("BRAZEN_SIM_ORDER", "reverse"),
          .has_pools = !is_set_to("BRAZEN_SIM_POOLS", "0")};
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
