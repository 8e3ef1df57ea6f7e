#include "core/schedule/capture.h"

#include <algorithm>

#include "core/ops/distributed.h"
#include "core/schedule/ops.h"
#include "core/system/prefetch.h"

namespace brazen {
namespace {

// Lists for more nodes than this take tens of megabytes, and are kept only while they are used.
constexpr size_t kKeptNodes = size_t{1} << 17;

int64_t result_index(const Node& result) { return result.params.as<op::ProjectionParams>().index; }

/// Points the result of a call that has run at the value that the call kept for it.
void take_result(Node& result) {
  array value = std::exchange(result.inputs[0].node()->inputs[result_index(result)], array(false));
  result.op = &op::kIdentity;
  result.params = {};
  result.inputs[0] = std::move(value);
}

void describe_evaluated(Vertex& vertex, Node& node) {
  using enum Node::Home;
  if (node.home == unknown) {
    const Buffer& buffer = node.value.buffer;
    node.home = !buffer ? scalar : buffer.device() == DeviceType::cpu ? cpu : gpu;
  }
  vertex.device = node.home == gpu ? DeviceType::gpu : DeviceType::cpu;
  vertex.size_class = node.home == scalar;
}

}  // namespace

bool Capture::make(std::span<const array> outputs, DeviceSet allowed) {
  if (nodes.capacity() > std::max(kKeptNodes, 4 * nodes.size())) *this = Capture();
  allowed_ = allowed;
  restart();
  for (const array& output : outputs) collect(output.node());
  if (is_blocked_) return false;
  order_collectives();
  mark_held();
  return true;
}

void Capture::measure_arguments() {
  for (int32_t index = 0; index < dag.size(); ++index) {
    if (dag[index].op == nullptr) dag.set_bytes(index, nodes[index]->value.nbytes());
  }
}

void Capture::restart() {
  // One count for all captures, since nodes keep their marks.
  static uint64_t count = 0;
  number_ = ++count;
  is_blocked_ = has_traced_nodes_ = false;
  dag.clear();
  nodes.clear();
  instructions.clear();
  calls.clear();
  arguments.clear();
  uses_.clear();
  collectives_.clear();
}

void Capture::collect(Node* root) {
  walker_.walk(
      root, [this](Node* node) { return enter(*node); },
      [this](Node* node) {
        if (!is_blocked_) finish(*node);
      });
}

bool Capture::enter(Node& node) {
  if (node.marks.capture == number_ || is_blocked_) return false;
  if (node.is_available()) {
    describe_evaluated(add(node, 0), node);
    return false;
  }
  // Another thread may be detaching such a node, so this comes before all else.
  if ((allowed_ & set_of(node.stream.device.type)) == 0) {
    is_blocked_ = true;
    return false;
  }
  if (node.op == &op::kResult && node.inputs[0].node()->op == &op::kResults) take_result(node);
  // With `async_eval`, the nodes are in the cache of the core that built them.
  prefetch<true>(node.earlier, sizeof(Node));
  for (const array& input : node.inputs) prefetch<true>(input.node(), 32);
  return true;
}

Vertex& Capture::add(Node& node, int64_t bytes) {
  node.marks = {number_, {dag.size()}};
  nodes.push_back(&node);
  instructions.push_back(nullptr);
  uses_.push_back(0);
  Vertex& vertex = dag.add(bytes);
  vertex.has_node = true;
  return vertex;
}

void Capture::finish(Node& node) {
  const Op* op = node.op;
  if (op == &op::kCall) return add_call(node);
  if (op == nullptr) {
    fail<std::runtime_error>("eval",
                             "Another thread was computing this array when the process forked.");
  }
  if (op == &op::kResult) {
    Call& call = calls[node.inputs[0].node()->marks.index];
    const int32_t index = call.subgraph->results[result_index(node)] + call.shift;
    ++call.results_seen;
    dag[index].has_node = true;
    nodes[index] = &node;
    node.marks = {number_, {index}};
    return;
  }
  const Tensor& value = node.value;
  const int64_t size = value.size();
  int bit = 1, same_shape = 0;
  for (const array& handle : node.inputs) {
    const Node& input = *handle.node();
    dag.add_input(input.marks.index);
    ++uses_[input.marks.index];
    if (op != &op::kElementwise) continue;
    if (input.value.shape == value.shape) same_shape |= bit;
    bit *= 2;
  }
  Vertex& vertex = add(node, size * value.itemsize() + bytes_in(node.tuple));
  describe(vertex, *op, node.params, node.stream.device.type, value.dtype, size);
  vertex.same_shape = static_cast<uint8_t>(same_shape);
  has_traced_nodes_ |= node.is_traced();
  if (op == &op::kCollective) collectives_.push_back(&node);
}

void Capture::add_call(Node& node) {
  const auto& subgraph = node.params.payload_as<const Subgraph>();
  is_blocked_ = (subgraph.devices & ~allowed_) != 0;
  const size_t first = arguments.size();
  for (const array& input : node.inputs) {
    arguments.push_back(input.node()->marks.index);
    ++uses_[arguments.back()];
  }
  node.marks = {number_, {static_cast<int32_t>(calls.size())}};
  calls.push_back({&node, &subgraph, dag.size() - subgraph.input_count, first});
  dag.append(subgraph.dag, std::span(arguments).subspan(first));
  for (const auto& instruction : std::span(subgraph.instructions).subspan(subgraph.input_count)) {
    instructions.push_back(&instruction);
  }
  nodes.resize(dag.size());
  uses_.resize(dag.size());
}

/// Ranks' graphs differ, but their programs build collectives in one order. So before each one come
/// all that are older, which cannot depend on it. The rest keeps its place.
void Capture::order_collectives() {
  if (std::ranges::is_sorted(collectives_, {}, &Node::sequence)) return;
  std::vector<Node*> by_age = collectives_;
  std::ranges::sort(by_age, {}, &Node::sequence);
  const std::vector<Node*> depth_first = nodes;
  restart();
  auto next = by_age.begin();
  for (Node* node : depth_first) {
    if (node == nullptr) continue;
    if (!node->is_available() && node->op == &op::kCollective) {
      while (next != by_age.end() && (*next)->sequence < node->sequence) collect(*next++);
    }
    collect(node);
  }
}

void Capture::mark_held() {
  for (int32_t index = 0; index < dag.size(); ++index) {
    Vertex& vertex = dag[index];
    if (vertex.op == nullptr || !vertex.has_node) continue;
    // A traced node keeps its inputs, and a call's result could not be computed a second time.
    vertex.is_held = nodes[index]->references.load(std::memory_order_acquire) != uses_[index] ||
                     (vertex.is_inlined && has_traced_nodes_);
    if (!vertex.is_held && is_view(vertex.op)) vertex.size_class = 0;
  }
  for (Call& call : calls) {
    call.is_held = call.node->references.load(std::memory_order_acquire) != call.results_seen;
    if (!call.is_held) continue;
    for (const int32_t result : call.subgraph->results) {
      Vertex& vertex = dag[result + call.shift];
      vertex.is_held |= !vertex.has_node;
    }
  }
}

}  // namespace brazen
