#include "core/node.h"

#include "core/ops/graph.h"
#include "core/placement.h"
#include "core/sanitizer.h"
#include "core/trace.h"

namespace brazen {
namespace {

constinit std::atomic<uint64_t> sequence_counter{1};

/// This thread's freed nodes. It has no destructor, so it still works while the thread is ending.
struct NodePool {
  struct Link {
    Link* next;
  };
  Link* head = nullptr;
  int room = 0;
  bool started = false;
};
constinit thread_local NodePool pool;

/// Opens the pool, and empties it for good when the thread ends.
struct PoolLifetime {
  // A few tokens' worth of a language model's nodes.
  PoolLifetime() { pool.room = kAddressSanitizer ? 0 : 4096; }
  PoolLifetime(const PoolLifetime&) = delete;
  PoolLifetime& operator=(const PoolLifetime&) = delete;
  ~PoolLifetime() {
    while (pool.head != nullptr) ::operator delete(std::exchange(pool.head, pool.head->next));
    pool.room = 0;
  }
};

}  // namespace

void* Node::operator new(size_t bytes) {
  NodePool& own = pool;
  if (own.head != nullptr) {
    ++own.room;
    return std::exchange(own.head, own.head->next);
  }
  if (!std::exchange(own.started, true)) thread_local const PoolLifetime lifetime;
  return ::operator new(bytes);
}

void Node::operator delete(void* memory) noexcept {
  NodePool& own = pool;
  if (own.room == 0) return ::operator delete(memory);
  --own.room;
  own.head = new (memory) NodePool::Link{own.head};
}

void Node::detach() {
  op = nullptr;
  inputs.clear();
  params.payload.reset();
}

void array::release(Node* node) noexcept {
  const auto was_last = [](Node* held) {
    return held->references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  };
  if (!was_last(node)) return;
  // A work list threaded through the dead nodes, since a long chain would overflow the stack.
  node->marks.next = nullptr;
  while (node != nullptr) {
    Node* pending = node->marks.next;
    for (array& input : node->inputs) {
      Node* held = std::exchange(input.node_, nullptr);
      if (was_last(held)) held->marks.next = std::exchange(pending, held);
    }
    delete node->twin.load(std::memory_order_relaxed);
    delete std::exchange(node, pending);
  }
}

uint64_t next_sequence() { return sequence_counter.load(std::memory_order_relaxed); }

array make_node(const Op& op, Shape shape, Dtype dtype, Inputs inputs, Params params) {
  checked_size(op.name, shape);
  auto* node = new Node;
  node->sequence = sequence_counter.fetch_add(1, std::memory_order_relaxed);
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
