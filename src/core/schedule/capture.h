#pragma once

#include <span>
#include <vector>

#include "core/graph/walk.h"
#include "core/schedule/bindings.h"

namespace brazen {

/// The nodes that some arrays still need, as a Dag. It points into the graph without owning it, so
/// it is stale once anything else has been evaluated. Its lists keep their capacity between uses.
class Capture {
 public:
  /// A call whose instructions are in the Dag.
  struct Call {
    Node* node;
    const Subgraph* subgraph;
    int32_t shift;          ///< From an instruction's vertex in the subgraph to that in the Dag.
    size_t first_argument;  ///< In `arguments`.
    size_t results_seen = 0;
    bool is_held = false;  ///< It has a result that is alive, but that the arrays do not need.
  };

  /// Gives false if a node is pending on another device than those allowed. Only one capture may be
  /// made at a time, since it marks the nodes.
  bool make(std::span<const array> outputs, DeviceSet allowed);
  /// Fills in the bytes of the evaluated values, which only a new schedule needs.
  void measure_arguments();

  Bindings bindings() const { return {nodes.data(), instructions.data(), dag}; }
  /// Whether any node is a collective.
  bool communicates() const { return !collectives_.empty(); }

  Dag dag;
  /// For each vertex, its node and its instruction. It may lack either.
  std::vector<Node*> nodes;
  std::vector<const Subgraph::Instruction*> instructions;
  std::vector<Call> calls;
  std::vector<int32_t> arguments;  ///< The vertices of each call's inputs in turn.

 private:
  void restart();
  void collect(Node* root);
  bool enter(Node& node);
  void finish(Node& node);
  Vertex& add(Node& node, int64_t bytes);
  void add_call(Node& node);
  void order_collectives();
  void mark_held();

  uint64_t number_ = 0;
  DeviceSet allowed_ = 0;
  bool is_blocked_ = false, has_traced_nodes_ = false;
  Walker walker_;
  std::vector<int32_t> uses_;       ///< By the nodes that were captured.
  std::vector<Node*> collectives_;  ///< In the Dag's order.
};

}  // namespace brazen
