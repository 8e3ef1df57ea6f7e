#include "brazen/storage.h"

#include <unordered_set>

#include "core/graph/node.h"
#include "core/graph/trace.h"
#include "core/memory/file_mapping.h"
#include "core/memory/placement.h"
#include "core/ops/graph.h"
#include "core/runtime/backend.h"

namespace brazen {

bool is_borrowed(const array& a) {
  a.eval();
  const Buffer& buffer = a.node()->value.buffer;
  return buffer && buffer.is_borrowed() && !is_mapped(buffer);
}

DeviceType device_of(const array& a) {
  a.eval();
  return device_of(a.node()->value);
}

DeviceType origin_of(const array& a) { return a.node()->stream.device.type; }

bool is_shared(const array& a) {
  a.eval();
  return a.node()->references.load(std::memory_order_acquire) > 1 || shares_memory(*a.node());
}

bool may_change(const array& a) { return a.is_available() && is_open_to_writes(*a.node()); }

// The node is filled in here, since an evaluation would wait for whatever runs in the background.
array unshared_copy(const array& a) {
  a.eval();
  array result = make_node(op::kIdentity, a.shape(), a.dtype(), {a});
  Node& node = *result.node();
  node.stream = a.node()->stream;
  copy_value(*a.node(), node);
  node.available.store(true, std::memory_order_release);
  if (!detach_when_trace_closes(node)) node.detach();
  return result;
}

HostLoan::HostLoan(array a) : value_(std::move(a)) {
  value_.eval();
  begin_export(*value_.node());
}

HostLoan::~HostLoan() { end_export(*value_.node()); }

int64_t get_array_buffer_size(const Arrays& arrays) {
  std::unordered_set<const std::byte*> counted;
  int64_t bytes = 0;
  for (const array& a : arrays) {
    if (!a.is_available()) fail("get_array_buffer_size", "The arrays must be evaluated first.");
    // Without a buffer, the node itself holds the one element.
    const Tensor& value = a.node()->value;
    if (counted.insert(value.buffer ? value.buffer.data() : value.data).second) {
      bytes += value.buffer ? value.buffer.bytes() : value.itemsize();
    }
  }
  return bytes;
}

}  // namespace brazen
