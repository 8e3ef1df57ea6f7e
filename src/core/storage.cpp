#include "brazen/storage.h"

#include <unordered_set>

#include "core/backend.h"
#include "core/node.h"
#include "core/placement.h"

namespace brazen {

bool is_borrowed(const array& a) {
  a.eval();
  const Buffer& buffer = a.node()->value.buffer;
  return buffer && buffer.is_borrowed();
}

DeviceType device_of(const array& a) {
  a.eval();
  return device_of(a.node()->value);
}

DeviceType origin_of(const array& a) { return a.node()->stream.device.type; }

HostLoan::HostLoan(array a) : value_(std::move(a)) {
  value_.eval();
  begin_loan(*value_.node());
}

HostLoan::~HostLoan() { end_loan(*value_.node()); }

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
