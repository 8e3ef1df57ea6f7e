#pragma once

// Compiled kernels on disk, for each user. The cache only ever saves time: whatever is wrong with
// it counts as a miss, and what cannot be written is dropped.

#include <optional>
#include <string>

#include "cuda/launch/compiler.h"

namespace brazen::cuda {

/// An entry stands for one `compiler_input`.
class CubinCache {
 public:
  /// Finds the user's folder.
  CubinCache();

  std::optional<Cubin> read(std::string_view input) const;
  /// Publishes by renaming, so that others see all of it or nothing.
  void write(std::string_view input, const Cubin& cubin) const;

 private:
  std::string folder_;  ///< Empty if the user has no cache.
};

}  // namespace brazen::cuda
