#pragma once

// What this process may use of the machine, inside a container too.

#include <cstdint>
#include <string>
#include <string_view>

namespace brazen {

/// Physical memory in bytes, or less if the cgroup's limit says so.
int64_t usable_memory();

/// `usable_memory` and swap together. A process that touches more is killed.
int64_t memory_and_swap();

/// The limit on address space or data (`ulimit -v`, `ulimit -d`) in bytes, or INT64_MAX.
int64_t address_space_limit();

/// Fails if a graph with that many more nodes could not fit in memory.
void require_room_for_nodes(std::string_view op, int64_t count);

/// The processor's model name, or "cpu".
std::string processor_name();

}  // namespace brazen
