#pragma once

#include <memory>

#include "cuda/launch/command.h"

namespace brazen::cuda {

/// Commands as a CUDA graph, which can stand for any others with the same kernels and the very same
/// calls of libraries.
class Graph {
 public:
  /// Whether the driver has graphs, and BRAZEN_CUDA_GRAPHS does not turn them off.
  static bool is_available();

  explicit Graph(Commands commands);

  /// Patches the nodes that differ, and launches. Gives false, with nothing launched, if the
  /// commands do not fit. If it throws, nothing was launched, and the graph is of no more use.
  bool launch(Commands commands, CUstream stream);

 private:
  std::vector<uint64_t> versions_;  ///< Apart, since they are all that most launches need.
  std::vector<Command> held_;
  std::vector<CUgraphNode> nodes_;
  std::shared_ptr<CUgraph_st> graph_;  ///< The nodes are its own.
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace brazen::cuda
