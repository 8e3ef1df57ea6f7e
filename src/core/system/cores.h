#pragma once

#include <sched.h>

#include <string>
#include <vector>

namespace brazen {

/// Which logical processors are hardware threads of one core. Brazen runs a thread on each core: a
/// second would compete for the same vector units and cache, and hold up every barrier.
class Cores {
 public:
  /// `root` goes before every path that is read.
  explicit Cores(const std::string& root = "");

  /// The lowest processor on the same core. One whose core is not known counts as a core.
  int core_of(int processor) const {
    return processor >= 0 && processor < std::ssize(cores_) ? cores_[processor] : processor;
  }
  /// How many cores these processors are on.
  int count(const cpu_set_t& processors) const;
  /// Those of `processors` that are on none of the `taken` cores.
  cpu_set_t apart_from(cpu_set_t processors, const std::vector<int>& taken) const;

  /// The threads for a process that may run on `allowed`, under a cgroup's `quota`. It shares both
  /// among `ranks` processes. If `may_be_bound`, a launcher may have given each its own processors.
  int threads(const cpu_set_t& allowed, int64_t quota, int ranks, bool may_be_bound) const;

 private:
  std::vector<int> cores_;
  cpu_set_t online_ = {};
};

}  // namespace brazen
