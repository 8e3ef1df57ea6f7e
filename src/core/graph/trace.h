#pragma once

#include <memory>

#include "core/graph/node.h"

namespace brazen {

/// Is open for as long as it lives. A transform passes a function arguments made by the trace, and
/// then reads the graph between them and the results.
class Trace {
 public:
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// A new node with the value of `a`.
  array watch(const array& a) const;
  /// A node with no value.
  array placeholder(const Shape& shape, Dtype dtype) const;

  bool is_older_than(const Node& node) const { return node.sequence >= first_sequence_; }

  /// Whether a node may depend on this trace's arguments. If so, its op and inputs are safe to
  /// read.
  bool may_contain(const Node& node) const { return is_older_than(node) && node.is_traced(); }

 private:
  std::shared_ptr<TraceState> state_;
  uint64_t first_sequence_;
};

/// Whether any thread is running a transformed function.
bool is_any_trace_open();

/// A new projection for each output of a tuple node.
Arrays project(const array& tuple);

/// For a node that was just evaluated: if its trace is open, leaves detaching it to the trace.
bool detach_when_trace_closes(Node& node);

}  // namespace brazen
