#include "core/system/cores.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>

namespace brazen {

Cores::Cores(const std::string& root) : cores_(CPU_SETSIZE) {
  std::iota(cores_.begin(), cores_.end(), 0);
  std::error_code unlisted;
  for (const auto& entry :
       std::filesystem::directory_iterator(root + "/sys/devices/system/cpu", unlisted)) {
    const std::string name = entry.path().filename();
    int processor = -1, lowest = 0;
    if (name.starts_with("cpu")) std::from_chars(&name[3], name.data() + name.size(), processor);
    if (processor < 0 || processor >= CPU_SETSIZE) continue;
    // The list ascends, as in "2,34" or "4-5". A processor that is off line has none.
    if (std::ifstream(entry.path() / "topology/thread_siblings_list") >> lowest) {
      cores_[processor] = lowest;
      CPU_SET(processor, &online_);
    }
  }
}

int Cores::count(const cpu_set_t& processors) const {
  std::set<int> cores;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &processors)) cores.insert(core_of(processor));
  }
  return static_cast<int>(cores.size());
}

cpu_set_t Cores::apart_from(cpu_set_t processors, const std::vector<int>& taken) const {
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &processors) && std::ranges::count(taken, core_of(processor)) > 0) {
      CPU_CLR(processor, &processors);
    }
  }
  return processors;
}

int Cores::threads(const cpu_set_t& allowed, int64_t quota, int ranks, bool may_be_bound) const {
  const int64_t own = count(allowed);
  const int64_t shared = may_be_bound ? std::max<int64_t>(own, count(online_)) : own;
  return static_cast<int>(std::clamp<int64_t>(std::min(shared, quota) / ranks, 1, own));
}

}  // namespace brazen
