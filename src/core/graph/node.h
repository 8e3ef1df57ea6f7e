#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "brazen/array.h"
#include "core/graph/op.h"
#include "core/tensor.h"

namespace brazen {

using Inputs = SmallVector<array, 4>;

/// One run of a transformed function. While it is open, the nodes that depend on its arguments keep
/// their inputs, even if they are evaluated.
struct TraceState {
  uint64_t id = 0;  ///< Traces that opened earlier have smaller ids.
  std::atomic<bool> open{true};
  Arrays evaluated;  ///< Nodes to detach when it closes. Guarded by the lock in trace.cpp.
};

struct Mirror;

/// A value in the graph: an op applied to inputs, or, once evaluated and detached, plain data.
struct Node {
  std::atomic<int32_t> references{1};
  /// Set once `value` holds data, and never cleared.
  std::atomic<bool> available{false};
  /// Depends on a placeholder, so it can never be evaluated.
  bool symbolic = false;
  /// For the scheduler, where an evaluated value is. It is found out once.
  enum class Home : uint8_t { unknown, scalar, cpu, gpu } home = Home::unknown;
  /// How many `async_eval` calls that name this node have yet to finish.
  std::atomic<int32_t> queued{0};
  /// Creation order. Inputs come before their users, so sorting by it orders a graph.
  uint64_t sequence = 0;
  /// The value on the other device, once it has been needed there. See placement.h.
  std::atomic<Mirror*> mirror{nullptr};

  /// The scheduler's notes, valid while `capture` is the number of the one being made.
  struct Marks {
    uint64_t capture = 0;
    union {
      int32_t index = 0;
      Node* next;  ///< Links nodes that are being destroyed or are free.
    };
  } marks;

  // Of a model's weights, a repeated evaluation reads only what is above.

  /// Where a node that was made a little earlier is, or was. It is only for prefetching.
  const void* earlier = nullptr;
  const Op* op = nullptr;
  Params params;
  Inputs inputs;
  Stream stream;
  /// The outermost trace that was open, and that an input belonged to, when the node was made.
  std::shared_ptr<TraceState> trace;

  /// Has its shape and dtype from the start.
  Tensor value;
  /// The outputs of a tuple node, which is used only by its projections. Otherwise empty.
  std::vector<Tensor> tuple;
  /// Holds the value when that is a single element, however it is broadcast.
  alignas(8) std::byte scalar[8] = {};
  /// The accelerator's batch after which `value` is ready, or 0.
  uint64_t batch = 0;

  bool is_available() const { return available.load(std::memory_order_acquire); }
  bool is_traced() const { return trace && trace->open.load(std::memory_order_acquire); }
  /// Forgets how an evaluated node was made, which releases its inputs.
  void detach();

  static void* operator new(size_t bytes);
  static void operator delete(void* memory) noexcept;
};

/// Applies an op on the current stream. Nothing is checked: builders use `apply_op`.
array make_node(const Op& op, Shape shape, Dtype dtype, Inputs&& inputs = {}, Params&& params = {});

/// Applies an op that has several outputs, and gives a projection for each.
Arrays make_tuple(const Op& op, const std::vector<Spec>& outputs, Inputs inputs,
                  Params params = {});

/// An evaluated array that holds `value`.
array make_leaf(Tensor value);

/// Whether an array stands for any argument of a function that `compile` or `vmap` is tracing.
inline bool depends_on_placeholder(const array& a) { return a.node()->symbolic; }

/// The sequence number that the next node will get.
uint64_t next_sequence();

/// An array's shape, for a builder whose graph is right for every shape that its ops' infer rules
/// accept. Any other builder uses `array::shape()`, which tells a shapeless `compile` that the
/// trace holds for these shapes only.
inline const Shape& free_shape(const array& a) { return a.node()->value.shape; }

/// How often this thread has read a traced array's shape or size.
uint64_t traced_shape_reads();

}  // namespace brazen
