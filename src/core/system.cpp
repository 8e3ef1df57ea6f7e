#include "core/system.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "core/error.h"
#include "core/layout.h"
#include "core/node.h"

namespace brazen {
namespace {

/// This process's cgroup folder and all its parents, since a limit on any of them applies.
std::vector<std::string> cgroup_folders() {
  const std::string root = "/sys/fs/cgroup";
  std::vector<std::string> folders = {root, root + "/cpu", root + "/memory"};  // and version 1's
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (line.erase(0, 3); line.size() > 1; line.erase(line.rfind('/'))) {
      folders.push_back(root + line);
    }
  }
  return folders;
}

/// The positive numbers that a file starts with. "max" and -1 both mean no limit.
std::vector<int64_t> read_limits(const std::string& path) {
  std::vector<int64_t> numbers;
  std::ifstream file(path);
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

struct sysinfo system_figures() {
  struct sysinfo figures = {};
  sysinfo(&figures);
  return figures;
}

}  // namespace

int usable_processors() {
  cpu_set_t mask;
  int64_t count = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : get_nprocs();
  for (const std::string& folder : cgroup_folders()) {
    std::vector<int64_t> quota = read_limits(folder + "/cpu.max");
    for (const char* name : {"/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
      for (const int64_t number : read_limits(folder + name)) quota.push_back(number);
    }
    // Rounded down: a thread that the quota throttles holds up all the others.
    if (quota.size() == 2) count = std::min(count, quota[0] / quota[1]);
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

int64_t usable_memory() {
  const struct sysinfo figures = system_figures();
  auto bytes = static_cast<int64_t>(figures.totalram * figures.mem_unit);
  for (const std::string& folder : cgroup_folders()) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      for (const int64_t limit : read_limits(folder + name)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t memory_and_swap() {
  const struct sysinfo figures = system_figures();
  return usable_memory() + static_cast<int64_t>(figures.totalswap * figures.mem_unit);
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
