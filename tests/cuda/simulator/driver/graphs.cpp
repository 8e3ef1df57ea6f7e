// CUDA graphs that are one chain of kernels and captured calls of libraries.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "capture.h"
#include "driver/entry.h"

using namespace simulator;

struct CUgraphNode_st {
  size_t index = 0;
  bool follows = false;  ///< It depends on the node before it.
  CUDA_KERNEL_NODE_PARAMS kernel = {};
  std::vector<u8> arguments;
  std::vector<std::function<bool()>> captured;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

std::map<CUstream, CUgraphNode_st> captures;

/// For a kernel with one parameter.
void set_kernel(CUgraphNode_st& node, const CUDA_KERNEL_NODE_PARAMS& parameters) {
  size_t offset = 0, bytes = 0;
  if (cuFuncGetParamInfo(parameters.func, 0, &offset, &bytes) != CUDA_SUCCESS)
    fault("no parameter");
  const auto* first = static_cast<const u8*>(parameters.kernelParams[0]);
  node.kernel = parameters;
  node.arguments.assign(first, first + bytes);
}

CUresult add_node(const char* name, CUgraphNode* result, CUgraph graph, CUgraphNode_st node) {
  return in_context(name, [&] {
    node.index = graph->nodes.size();
    give(result, &graph->nodes.emplace_back(std::move(node)));
  });
}

CUresult run(CUgraphNode_st& node, CUstream stream) {
  if (node.kernel.func == nullptr) {
    const bool succeeded = std::ranges::all_of(node.captured, [](auto& work) { return work(); });
    return succeeded ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
  }
  const CUDA_KERNEL_NODE_PARAMS& kernel = node.kernel;
  const CUlaunchConfig config = {
      kernel.gridDimX,  kernel.gridDimY,  kernel.gridDimZ,       kernel.blockDimX,
      kernel.blockDimY, kernel.blockDimZ, kernel.sharedMemBytes, stream};
  void* first = node.arguments.data();
  return cuLaunchKernelEx(&config, kernel.func, &first, nullptr);
}

}  // namespace

bool brazen_simulator_capture(CUstream stream, const std::function<bool()>& work) {
  bool is_captured = false;
  in_context(__func__, [&] {
    is_captured = captures.contains(stream);
    if (is_captured) captures[stream].captured.push_back(work);
  });
  return is_captured;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return in_context(__func__, [&] {
    if (!captures.try_emplace(stream).second) fault("the stream is being captured already");
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context(__func__, [&] {
    auto capture = captures.extract(stream);
    if (!capture) fault("the stream is not being captured");
    give(graph, new CUgraph_st{{std::move(capture.mapped())}});
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return in_context(__func__, [&] { give(graph, new CUgraph_st); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* result, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  CUgraphNode_st node;
  set_kernel(node, *parameters);
  return add_node(__func__, result, graph, std::move(node));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* result, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph child) {
  return add_node(__func__, result, graph, child->nodes.front());
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  return in_context(__func__, [&] {
    if (count != 1 || (*from)->index + 1 != (*to)->index) fault("only chains are simulated");
    if (edges->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
        ((*from)->kernel.func == nullptr || (*to)->kernel.func == nullptr)) {
      fault("a programmatic edge must join two kernels");
    }
    (*to)->follows = true;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context(__func__, [&] {
    for (const CUgraphNode_st& node : graph->nodes) {
      if (node.index > 0 && !node.follows) fault("node %zu waits for nothing", node.index);
    }
    give(executable, new CUgraphExec_st{*graph});
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  if (node->kernel.func == nullptr) return CUDA_ERROR_INVALID_VALUE;
  set_kernel(executable->nodes[node->index], *parameters);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  for (CUgraphNode_st& node : executable->nodes) {
    if (const CUresult result = run(node, stream); result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
