#pragma once

#include <stdexcept>

namespace brazen {

/// What a device's allocator throws when it cannot give a block.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace brazen
