#include "core/system/system.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

#include "core/error.h"
#include "core/graph/node.h"
#include "core/layout.h"
#include "core/system/cgroup.h"

namespace brazen {
namespace {

struct sysinfo system_figures() {
  struct sysinfo figures = {};
  sysinfo(&figures);
  return figures;
}

}  // namespace

int64_t usable_memory() {
  const struct sysinfo figures = system_figures();
  return std::min(static_cast<int64_t>(figures.totalram * figures.mem_unit),
                  cgroup_limits().memory);
}

int64_t memory_and_swap() {
  const struct sysinfo figures = system_figures();
  const CgroupLimits limits = cgroup_limits();
  const auto memory = static_cast<int64_t>(figures.totalram * figures.mem_unit);
  const auto swap = static_cast<int64_t>(figures.totalswap * figures.mem_unit);
  return std::min(std::min(memory, limits.memory) + std::min(swap, limits.swap),
                  limits.memory_and_swap);
}

int64_t address_space_limit() {
  rlim_t bytes = INT64_MAX;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) bytes = std::min(bytes, limit.rlim_cur);
  }
  return static_cast<int64_t>(bytes);
}

void require_room_for_nodes(std::string_view op, int64_t count) {
  constexpr int64_t kWorthAsking = 1 << 16;
  if (count < kWorthAsking) return;
  const int64_t bytes = std::min(memory_and_swap(), address_space_limit());
  if (count > bytes / int64_t{sizeof(Node)}) {
    fail<std::runtime_error>(op, "Cannot make ", count, " arrays: each takes ", sizeof(Node),
                             " bytes without its data, and this process may use ", bytes, ".");
  }
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "cpu";
}

}  // namespace brazen
