#pragma once

#include <optional>

#include "core/schedule/subgraph.h"

namespace brazen {

/// What one graph binds to the vertices of its Dag: all that the Dag leaves out, but for memory.
class Bindings {
 public:
  /// Both lists are by vertex, and must outlive this. A vertex may lack either.
  Bindings(Node* const* nodes, const Subgraph::Instruction* const* instructions, const Dag& dag)
      : nodes_(nodes), instructions_(instructions), dag_(dag) {}

  const Params& params(int32_t vertex) const {
    return instructions_[vertex] != nullptr ? instructions_[vertex]->params
                                            : nodes_[vertex]->params;
  }
  template <class Head>
  Head params(int32_t vertex) const {
    return params(vertex).as<Head>();
  }
  const Shape& shape(int32_t vertex) const {
    return instructions_[vertex] != nullptr ? instructions_[vertex]->shape
                                            : nodes_[vertex]->value.shape;
  }
  Dtype dtype(int32_t vertex) const {
    return dag_[vertex].op != nullptr ? dag_[vertex].dtype : nodes_[vertex]->value.dtype;
  }
  /// The value of a real host scalar that was evaluated before this graph, as a number in a
  /// program's text is.
  std::optional<double> scalar(int32_t vertex) const;

  Node* const* nodes() const { return nodes_; }
  /// Slots from this one on hold copies that were brought from another device.
  int32_t vertex_count() const { return dag_.size(); }

 private:
  Node* const* nodes_;
  const Subgraph::Instruction* const* instructions_;
  const Dag& dag_;
};

}  // namespace brazen
