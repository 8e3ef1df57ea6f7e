#include "cuda/launch/graph.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "cuda/device/driver.h"

namespace brazen::cuda {
namespace {

/// A launch as the driver describes a node.
struct NodeParameters : CUDA_KERNEL_NODE_PARAMS {
  explicit NodeParameters(const Command& command)
      : NodeParameters(command.call, const_cast<std::byte*>(command.arguments.data())) {}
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

Graph::Graph(Commands commands) : nodes_(commands.size()) {
  CUgraph graph = nullptr;
  BRAZEN_DRIVER(cuGraphCreate, &graph, 0);
  graph_ = owning(graph, BRAZEN_SYMBOL(driver(), cuGraphDestroy));
  for (size_t i = 0; i < commands.size(); ++i) {
    const Command& command = held_.emplace_back(*commands[i]);
    versions_.push_back(command.version);
    if (command.library) {
      nodes_[i] = add_captured(graph, *command.library);
    } else {
      const NodeParameters parameters(command);
      BRAZEN_DRIVER(cuGraphAddKernelNode, &nodes_[i], graph, nullptr, 0, &parameters);
    }
    if (i == 0) continue;
    CUgraphEdgeData edge = {};
    if (command.call.overlaps && !commands[i - 1]->library) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    BRAZEN_DRIVER(cuGraphAddDependencies, graph, &nodes_[i - 1], &nodes_[i], &edge, 1);
  }
  CUgraphExec executable = nullptr;
  BRAZEN_DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
  executable_ = owning(executable, BRAZEN_SYMBOL(driver(), cuGraphExecDestroy));
}

bool Graph::launch(Commands commands, CUstream stream) {
  for (size_t i = 0; i < commands.size(); ++i) {
    const Command& given = *commands[i];
    if (given.version == versions_[i]) continue;
    Command& held = held_[i];
    if (given.callee() != held.callee() || given.call.overlaps != held.call.overlaps) return false;
    versions_[i] = given.version;
    if (given.call == held.call &&
        std::memcmp(given.arguments.data(), held.arguments.data(), held.arguments.size()) == 0)
      continue;
    held.call = given.call;
    held.arguments = given.arguments;
    const NodeParameters parameters(given);
    BRAZEN_DRIVER(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[i], &parameters);
  }
  BRAZEN_DRIVER(cuGraphLaunch, executable_.get(), stream);
  return true;
}

}  // namespace brazen::cuda
