#pragma once

#include <cstdint>

#include "core/layout.h"
#include "core/memory/buffer.h"

namespace brazen::cpu {

/// Uninitialised floats for one call, aligned to 64 bytes: on the stack if they are few, so that a
/// small kernel never visits the allocator.
class Workspace {
 public:
  explicit Workspace(int64_t count) {
    if (count > kInline) heap_ = Buffer::allocate(count * int64_t{sizeof(float)});
  }
  float* data() { return heap_ ? reinterpret_cast<float*>(heap_.data()) : inline_; }

 private:
  static constexpr int64_t kInline = 4096;

  alignas(64) float inline_[kInline];
  Buffer heap_;
};

}  // namespace brazen::cpu
