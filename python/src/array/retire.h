#pragma once

// A thread that is evaluating must never wait for the GIL, yet it may drop the last reference to
// something that only Python can free.

#include <memory>
#include <utility>

#include "bind.h"

namespace brazen::python {

/// Has Python's main thread drop `value` soon. Any thread may call this.
void retire(std::shared_ptr<void> value) noexcept;

/// Drops what has been retired so far. The caller holds the GIL.
void free_retired();

/// A reference to Python objects that any thread may drop.
template <class T>
std::shared_ptr<T> share_across_threads(T value) {
  free_retired();
  return {new T(std::move(value)), [](T* held) { retire(std::shared_ptr<T>(held)); }};
}

}  // namespace brazen::python
