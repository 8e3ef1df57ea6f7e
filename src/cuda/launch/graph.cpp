#include "cuda/launch/graph.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "cuda/device/driver.h"

namespace brazen::cuda {
namespace {

/// Launch `i` of a list as the driver describes a node.
struct NodeParameters : CUDA_KERNEL_NODE_PARAMS {
  NodeParameters(const LaunchList& list, size_t i)
      : NodeParameters(list.call(i), const_cast<std::byte*>(list.arguments(i).data())) {}
  NodeParameters(const KernelCall& call, void* arguments)
      : CUDA_KERNEL_NODE_PARAMS{call.function, call.grid[0],      call.grid[1],
                                call.grid[2],  call.block[0],     call.block[1],
                                call.block[2], call.shared_bytes, &first},
        first(arguments) {}

  void* first;
};

}  // namespace

bool Graph::is_available() {
  static const bool available = [] {
    const char* setting = std::getenv("BRAZEN_CUDA_GRAPHS");
    return (setting == nullptr || std::string_view(setting) != "0") &&
           driver().has("cuGraphCreate");
  }();
  return available;
}

Graph::Graph(const LaunchList& list) : held_(list), nodes_(list.size()) {
  CUgraph graph = nullptr;
  BRAZEN_DRIVER(cuGraphCreate, &graph, 0);
  graph_.reset(graph, BRAZEN_SYMBOL(driver(), cuGraphDestroy));
  for (size_t i = 0; i < list.size(); ++i) {
    const NodeParameters parameters(list, i);
    BRAZEN_DRIVER(cuGraphAddKernelNode, &nodes_[i], graph, nullptr, 0, &parameters);
    CUgraphEdgeData edge = {};
    if (list.call(i).overlaps) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    if (i > 0) BRAZEN_DRIVER(cuGraphAddDependencies, graph, &nodes_[i - 1], &nodes_[i], &edge, 1);
  }
  CUgraphExec executable = nullptr;
  BRAZEN_DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
  executable_.reset(executable, BRAZEN_SYMBOL(driver(), cuGraphExecDestroy));
}

bool Graph::fits(const LaunchList& list) const {
  if (list.size() != held_.size()) return false;
  for (size_t i = 0; i < list.size(); ++i) {
    const KernelCall &given = list.call(i), &held = held_.call(i);
    if (given.function != held.function || given.overlaps != held.overlaps) return false;
  }
  return true;
}

void Graph::launch(const LaunchList& list, CUstream stream) {
  for (size_t i = 0; i < list.size(); ++i) {
    const std::span<const std::byte> given = list.arguments(i);
    if (list.call(i) == held_.call(i) &&
        std::memcmp(given.data(), held_.arguments(i).data(), given.size()) == 0)
      continue;
    const NodeParameters parameters(list, i);
    BRAZEN_DRIVER(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[i], &parameters);
  }
  held_ = list;
  BRAZEN_DRIVER(cuGraphLaunch, executable_.get(), stream);
}

}  // namespace brazen::cuda
