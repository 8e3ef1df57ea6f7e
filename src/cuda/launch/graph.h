#pragma once

#include <memory>

#include "cuda/launch/launch_list.h"

namespace brazen::cuda {

/// A list of launches as a CUDA graph, which can stand for any other list of the same kernels and
/// the very same calls of libraries.
class Graph {
 public:
  /// Whether the driver has graphs, and BRAZEN_CUDA_GRAPHS does not turn them off.
  static bool is_available();

  explicit Graph(const LaunchList& list);

  bool fits(const LaunchList& list) const;
  /// Patches the nodes that differ from a list that fits. If it throws, nothing was launched, and
  /// the graph is of no more use.
  /// It keeps the list, and leaves the last one in its place.
  void launch(LaunchList& list, CUstream stream);

 private:
  LaunchList held_;
  std::vector<CUgraphNode> nodes_;
  std::shared_ptr<CUgraph_st> graph_;  ///< The nodes are its own.
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace brazen::cuda
