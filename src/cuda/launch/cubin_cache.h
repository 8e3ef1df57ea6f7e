#pragma once

// Compiled kernels on disk, for each user. The cache only ever saves time: whatever is wrong with
// it counts as a miss, and what cannot be written is dropped.

#include <optional>
#include <string>

#include "cuda/launch/compiler.h"

namespace brazen::cuda {

/// The entry for one `compiler_input`.
class CachedCubin {
 public:
  explicit CachedCubin(std::string_view input);

  std::optional<Cubin> read() const;
  /// Publishes by renaming, so that others see all of it or nothing.
  void write(const Cubin& cubin) const;

 private:
  std::string folder_;  ///< Empty if the user has no cache.
  std::string name_;
};

}  // namespace brazen::cuda
