#include "core/graph/node.h"

#include "core/graph/trace.h"
#include "core/memory/placement.h"
#include "core/ops/graph.h"
#include "core/system/prefetch.h"
#include "core/system/sanitizer.h"

namespace brazen {
namespace {

constinit std::atomic<uint64_t> sequence_counter{1};

// About a token's worth of a language model's nodes.
constexpr int kPoolNodes = 1024;

struct Link {
  Link* next;
};

void free_all(Link* head) {
  while (head != nullptr) ::operator delete(std::exchange(head, head->next));
}

/// Full pools. With `async_eval`, one thread makes the nodes and another frees them.
constinit std::atomic<Link*> depot[4] = {};

Link* take_from_depot() {
  for (std::atomic<Link*>& shelf : depot) {
    if (shelf.load(std::memory_order_relaxed) == nullptr) continue;
    if (Link* head = shelf.exchange(nullptr, std::memory_order_acquire)) return head;
  }
  return nullptr;
}

void give_to_depot(Link* head) {
  for (std::atomic<Link*>& shelf : depot) {
    Link* empty = nullptr;
    if (shelf.compare_exchange_strong(empty, head, std::memory_order_release)) return;
  }
  free_all(head);
}

/// This thread's freed nodes. It has no destructor, so it still works while the thread is ending.
struct NodePool {
  enum class State : uint8_t { unused, open, closed };

  bool is_open();

  Link* head = nullptr;
  int count = 0;
  State state = kAddressSanitizer ? State::closed : State::unused;
  const void* recent[8] = {};  ///< The nodes that it made last.
};
constinit thread_local NodePool pool;

/// Empties the pool for good when the thread ends.
struct PoolLifetime {
  PoolLifetime() { pool.state = NodePool::State::open; }
  PoolLifetime(const PoolLifetime&) = delete;
  PoolLifetime& operator=(const PoolLifetime&) = delete;
  ~PoolLifetime() {
    free_all(pool.head);
    pool = {.state = NodePool::State::closed};
  }
};

bool NodePool::is_open() {
  if (state == State::unused) thread_local const PoolLifetime lifetime;
  return state == State::open;
}

}  // namespace

void* Node::operator new(size_t bytes) {
  NodePool& own = pool;
  if (own.head == nullptr) {
    if (own.is_open()) own.head = take_from_depot();
    if (own.head == nullptr) return ::operator new(bytes);
    own.count = kPoolNodes;
  }
  --own.count;
  void* memory = std::exchange(own.head, own.head->next);
  prefetch<true>(own.head, bytes);  // The next one may well be in another core's cache.
  return memory;
}

void Node::operator delete(void* memory) noexcept {
  NodePool& own = pool;
  if (!own.is_open()) return ::operator delete(memory);
  if (own.count == kPoolNodes) {
    give_to_depot(std::exchange(own.head, nullptr));
    own.count = 0;
  }
  ++own.count;
  own.head = new (memory) Link{own.head};
}

void Node::detach() {
  op = nullptr;
  inputs.clear();
  params.payload.reset();
}

void array::release(Node* node) noexcept {
  if (!drop_reference(node->references)) return;
  // A work list threaded through the dead nodes, since a long chain would overflow the stack.
  node->marks.next = nullptr;
  while (node != nullptr) {
    Node* pending = node->marks.next;
    for (array& input : node->inputs) {
      Node* held = std::exchange(input.node_, nullptr);
      if (drop_reference(held->references)) held->marks.next = std::exchange(pending, held);
    }
    delete node->mirror.load(std::memory_order_relaxed);
    delete std::exchange(node, pending);
  }
}

uint64_t next_sequence() { return sequence_counter.load(std::memory_order_relaxed); }

array make_node(const Op& op, Shape shape, Dtype dtype, Inputs&& inputs, Params&& params) {
  checked_size(op.name, shape);
  auto* node = new Node;
  node->sequence = sequence_counter.fetch_add(1, std::memory_order_relaxed);
  node->earlier = std::exchange(pool.recent[node->sequence % std::size(pool.recent)], node);
  node->op = &op;
  node->params = std::move(params);
  node->inputs = std::move(inputs);
  node->stream = current_stream();
  node->value.shape = std::move(shape);
  node->value.dtype = dtype;
  for (const array& handle : node->inputs) {
    const Node& input = *handle.node();
    node->symbolic |= input.symbolic;
    if (input.is_traced() && (!node->trace || input.trace->id < node->trace->id)) {
      node->trace = input.trace;
    }
  }
  return array::adopt(node);
}

Arrays make_tuple(const Op& op, const std::vector<Spec>& outputs, Inputs inputs, Params params) {
  const array tuple = make_node(op, {}, bool_, std::move(inputs), std::move(params));
  for (const Spec& spec : outputs) {
    tuple.node()->tuple.push_back({.dtype = spec.dtype, .shape = spec.shape});
  }
  return project(tuple);
}

Arrays project(const array& tuple) {
  Arrays projections;
  projections.reserve(tuple.node()->tuple.size());
  for (const Tensor& output : tuple.node()->tuple) {
    projections.push_back(make_node(op::kProjection, output.shape, output.dtype, {tuple},
                                    Params::of(op::ProjectionParams{std::ssize(projections)})));
  }
  return projections;
}

array make_leaf(Tensor value) {
  auto* node = new Node;
  node->value = std::move(value);
  node->available.store(true, std::memory_order_relaxed);
  return array::adopt(node);
}

}  // namespace brazen
