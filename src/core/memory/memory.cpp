#include "brazen/memory.h"

#include "core/runtime/backend.h"
#include "core/schedule/invariants.h"

namespace brazen {
namespace {

MemoryPool& pool() { return backend_for(default_device().type)->memory(); }

int64_t checked_limit(std::string_view op, int64_t bytes) {
  if (bytes < 0) fail(op, "The limit must not be negative, but is ", bytes, ".");
  return bytes;
}

}  // namespace

int64_t get_active_memory() { return pool().active(); }
int64_t get_peak_memory() { return pool().peak(); }
void reset_peak_memory() { pool().reset_peak(); }
int64_t get_cache_memory() { return pool().cached(); }

void clear_cache() {
  forget_invariants();
  host_memory().clear_cache();
  if (Backend* gpu = backend_for(DeviceType::gpu)) gpu->memory().clear_cache();
}

int64_t set_cache_limit(int64_t bytes) {
  return pool().set_cache_limit(checked_limit("set_cache_limit", bytes));
}

int64_t get_memory_limit() { return pool().limit(); }

int64_t set_memory_limit(int64_t bytes) {
  return pool().set_limit(checked_limit("set_memory_limit", bytes));
}

}  // namespace brazen
