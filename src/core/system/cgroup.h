#pragma once

// The limits of the control groups that this process is in, of version 1 or 2. A limit on any
// ancestor applies too.

#include <cstdint>
#include <string>

namespace brazen {

/// Each is INT64_MAX if there is no limit.
struct CgroupLimits {
  /// Rounded down, since a thread that the quota throttles holds up all the others.
  int64_t processors = INT64_MAX;
  int64_t memory = INT64_MAX;
  int64_t swap = INT64_MAX;             ///< Version 2 limits swap alone,
  int64_t memory_and_swap = INT64_MAX;  ///< and version 1 limits the sum.
};

/// `root` goes before every path that is read.
CgroupLimits cgroup_limits(const std::string& root = "");

}  // namespace brazen
