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

/// A forked child has none of its parent's graphs.
template <class Handle>
std::shared_ptr<Handle> owning(Handle* handle, CUresult (*destroy)(Handle*)) {
  return {handle, [destroy](Handle* held) {
            if (is_started()) destroy(held);
          }};
}

/// Adds the work that a library's call would put on a stream.
CUgraphNode add_captured(CUgraph graph, const LibraryCall& call) {
  CUstream stream = nullptr;
  BRAZEN_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  const auto stream_owner = owning(stream, BRAZEN_SYMBOL(driver(), cuStreamDestroy));
  BRAZEN_DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  std::exception_ptr error;
  try {
    call(stream);
  } catch (const std::runtime_error&) {
    error = std::current_exception();
  }
  CUgraph child = nullptr;
  BRAZEN_DRIVER(cuStreamEndCapture, stream, &child);
  const auto child_owner = owning(child, BRAZEN_SYMBOL(driver(), cuGraphDestroy));
  if (error) std::rethrow_exception(error);
  CUgraphNode node = nullptr;
  BRAZEN_DRIVER(cuGraphAddChildGraphNode, &node, graph, nullptr, 0, child);
  return node;
}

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
  graph_ = owning(graph, BRAZEN_SYMBOL(driver(), cuGraphDestroy));
  for (size_t i = 0; i < list.size(); ++i) {
    if (list.call(i).function == nullptr) {
      nodes_[i] = add_captured(graph, list.library(i));
    } else {
      const NodeParameters parameters(list, i);
      BRAZEN_DRIVER(cuGraphAddKernelNode, &nodes_[i], graph, nullptr, 0, &parameters);
    }
    CUgraphEdgeData edge = {};
    if (list.call(i).overlaps && i > 0 && list.call(i - 1).function != nullptr) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    if (i > 0) BRAZEN_DRIVER(cuGraphAddDependencies, graph, &nodes_[i - 1], &nodes_[i], &edge, 1);
  }
  CUgraphExec executable = nullptr;
  BRAZEN_DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
  executable_ = owning(executable, BRAZEN_SYMBOL(driver(), cuGraphExecDestroy));
}

bool Graph::fits(const LaunchList& list) const {
  if (list.size() != held_.size()) return false;
  for (size_t i = 0; i < list.size(); ++i) {
    const KernelCall &given = list.call(i), &held = held_.call(i);
    if (given.function != held.function || given.overlaps != held.overlaps) return false;
    if (given.function == nullptr && &list.library(i) != &held_.library(i)) return false;
  }
  return true;
}

void Graph::launch(LaunchList& list, CUstream stream) {
  for (size_t i = 0; i < list.size(); ++i) {
    const std::span<const std::byte> given = list.arguments(i);
    if (list.call(i) == held_.call(i) &&
        std::memcmp(given.data(), held_.arguments(i).data(), given.size()) == 0)
      continue;
    const NodeParameters parameters(list, i);
    BRAZEN_DRIVER(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[i], &parameters);
  }
  BRAZEN_DRIVER(cuGraphLaunch, executable_.get(), stream);
  std::swap(held_, list);
}

}  // namespace brazen::cuda
