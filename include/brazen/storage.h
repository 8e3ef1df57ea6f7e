#pragma once

// Questions about the memory behind evaluated arrays.

#include "brazen/array.h"

namespace brazen {

/// Evaluates, and tells whether someone else owns the memory, so that it must not be written.
bool is_borrowed(const array& a);

/// Evaluates, and tells whose memory the value is in. One that is a single element, however it is
/// broadcast, may be on the host whichever device made it.
DeviceType device_of(const array& a);

/// The device of the stream that made the array. For one made from host data, it is the CPU.
DeviceType origin_of(const array& a);

/// Evaluates, and tells whether another handle, view or lazy result reads the same memory.
bool is_shared(const array& a);

/// Whether the array has been evaluated, and its memory may change: it is borrowed or exported.
bool may_change(const array& a);

/// Evaluates, and gives the present values in memory of their own. Derivatives pass through it.
array unshared_copy(const array& a);

/// While it lives, the memory at `value().data()` may be written, and ops on either device that
/// then read the array see what was written. Export an `unshared_copy` if the array `is_shared`, or
/// else others may see the writes too.
class HostLoan {
 public:
  explicit HostLoan(array a);
  HostLoan(const HostLoan&) = delete;
  HostLoan& operator=(const HostLoan&) = delete;
  ~HostLoan();

  const array& value() const { return value_; }

 private:
  array value_;
};

/// The bytes of the memory blocks that the arrays keep alive, each block counted once. The arrays
/// must have been evaluated.
int64_t get_array_buffer_size(const Arrays& arrays);

}  // namespace brazen
