#pragma once

// The loaded NCCL and CUDA libraries, and their errors.

#include "comm/error.h"
#include "comm/nccl/api.h"

namespace brazen::comm::nccl {

// Groups may be destroyed after any static.
inline const Api& api() {
  static const auto* const loaded = new Api;
  return *loaded;
}

inline const Driver& cuda() {
  static const auto* const loaded = new Driver;
  return *loaded;
}

inline void check_nccl(int code) {
  if (code == 0) return;
  throw Failure("NCCL reports: ", api().error_string(code), ".");
}

inline void check_cuda(int code) {
  if (code == 0) return;
  const char* text = nullptr;
  cuda().error_string(code, &text);
  throw Failure("CUDA reports: ", text ? text : cat("error ", code), ".");
}

/// Makes a context current, and leaves the thread as it was found.
struct InContext {
  explicit InContext(Handle context) : entered(cuda().push_context(context) == 0) {}
  ~InContext() {
    Handle popped = nullptr;
    if (entered) cuda().pop_context(&popped);
  }
  const bool entered;  ///< Not while the driver shuts down at exit.
};

}  // namespace brazen::comm::nccl
