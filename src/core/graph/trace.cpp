#include "core/graph/trace.h"

#include <mutex>

#include "core/ops/graph.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

constinit std::atomic<uint64_t> next_trace_id{1};
constinit std::atomic<int64_t> open_traces{0};
// The background thread may evaluate a traced node just as the trace closes.
constinit std::mutex closing;
const RegisterForkHandlers kFork(ForkRank::traces, closing);

}  // namespace

Trace::Trace() : state_(std::make_shared<TraceState>()), first_sequence_(next_sequence()) {
  state_->id = next_trace_id++;
  ++open_traces;
}

Trace::~Trace() {
  Arrays evaluated;
  {
    const std::lock_guard guard(closing);
    state_->open = false;
    evaluated = std::move(state_->evaluated);
  }
  --open_traces;
  for (const array& value : evaluated) value.node()->detach();
}

array Trace::watch(const array& a) const {
  array result = make_node(op::kIdentity, free_shape(a), a.dtype(), {a});
  if (!result.node()->trace) result.node()->trace = state_;
  return result;
}

array Trace::placeholder(const Shape& shape, Dtype dtype) const {
  array result = make_node(op::kPlaceholder, shape, dtype);
  result.node()->symbolic = true;
  result.node()->trace = state_;
  return result;
}

bool is_any_trace_open() { return open_traces > 0; }

bool detach_when_trace_closes(Node& node) {
  if (!node.is_traced()) return false;
  const std::lock_guard guard(closing);
  if (!node.is_traced()) return false;
  node.trace->evaluated.push_back(array::share(&node));
  return true;
}

}  // namespace brazen
