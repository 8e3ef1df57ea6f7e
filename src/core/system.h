#pragma once

// What this process may use of the machine, inside a container too.

#include <cstdint>
#include <string>

namespace brazen {

/// The processors in the affinity mask, or fewer if the cgroup's quota says so.
int usable_processors();

/// Physical memory in bytes, or less if the cgroup's limit says so.
int64_t usable_memory();

/// Physical memory and swap together, in bytes.
int64_t memory_and_swap();

/// The processor's model name, or "cpu".
std::string processor_name();

}  // namespace brazen
