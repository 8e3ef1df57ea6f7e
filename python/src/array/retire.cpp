#include "array/retire.h"

#include <mutex>
#include <vector>

namespace brazen::python {
namespace {

struct Retired {
  std::mutex lock;
  std::vector<std::shared_ptr<void>> values;
};

// Never destroyed, as Python is gone by then.
Retired& retired() {
  static auto* const instance = new Retired;
  return *instance;
}

}  // namespace

void retire(std::shared_ptr<void> value) noexcept {
  const std::scoped_lock guard(retired().lock);
  retired().values.push_back(std::move(value));
  // One call frees them all. If Python's queue is full, the next `free_retired` does.
  if (retired().values.size() == 1 && Py_IsInitialized() != 0) {
    Py_AddPendingCall([](void* /*unused*/) { return free_retired(), 0; }, nullptr);
  }
}

void free_retired() {
  std::vector<std::shared_ptr<void>> taken;  // Outlives the lock: freeing can run any code.
  const std::scoped_lock guard(retired().lock);
  taken.swap(retired().values);
}

}  // namespace brazen::python
