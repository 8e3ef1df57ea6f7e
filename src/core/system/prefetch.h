#pragma once

#include <cstddef>
#include <cstdint>

namespace brazen {

/// Asks for memory ahead of its use. The address need not be valid.
template <bool kForWriting = false>
void prefetch(const void* start, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  for (size_t offset = 0; offset < bytes + kLineBytes / 2; offset += kLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): arithmetic on a null pointer is undefined
    const auto* line = reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(start) + offset);
#ifdef __x86_64__
    // For the baseline instruction set the builtin asks only to read. Older processors skip this.
    if constexpr (kForWriting) {
      asm volatile("prefetchw (%0)" : : "r"(line));
      continue;
    }
#endif
    __builtin_prefetch(line, kForWriting);
  }
}

}  // namespace brazen
