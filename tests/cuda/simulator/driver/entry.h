#pragma once

#include <cuda.h>

#include <functional>

#include "base.h"

namespace simulator {

enum class Needs { nothing, init, context };

/// Runs the body of an entry point under the driver's lock. A Fault is printed and becomes
/// `on_fault`.
CUresult enter(const char* name, Needs needs, const std::function<CUresult()>& body,
               CUresult on_fault = CUDA_ERROR_INVALID_VALUE);

/// An entry point that needs a context, and succeeds unless it faults.
inline CUresult in_context(const char* name, const std::function<void()>& body) {
  return enter(name, Needs::context, [&] {
    body();
    return CUDA_SUCCESS;
  });
}

/// Stores a result where the caller asked for it.
template <class T, class Value>
CUresult give(T* result, Value value) {
  if (!result) fault("the pointer for the result is null");
  *result = value;
  return CUDA_SUCCESS;
}

}  // namespace simulator
