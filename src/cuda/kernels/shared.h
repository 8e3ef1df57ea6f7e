#pragma once

// Parts of kernels' arguments. The host fills them in (cuda/tensors.h), and the device reads them.

#include <cstdint>

namespace brazen::cuda {

inline constexpr int kWarp = 32;

/// Divides numbers that are not negative, by a multiplication where they are under 2^31.
struct Divider {
  int64_t divisor;
  uint32_t multiplier, shift;

#ifdef __CUDACC__
  /// Leaves the quotient in `n`, and gives the remainder. For n and divisor under 2^31 only.
  int split(int& n) const {
    const int whole = n;
    n = (__umulhi(whole, multiplier) + whole) >> shift;
    return whole - n * static_cast<int>(divisor);
  }
  int64_t split(int64_t& n) const {
    const int64_t whole = n;
    if (((n | divisor) >> 31) == 0) {
      n = (__umulhi(n, multiplier) + static_cast<uint32_t>(n)) >> shift;
    } else {
      n = long_quotient(n, divisor);
    }
    return whole - n * divisor;
  }
  // Rare, and a hundred instructions long.
  __noinline__ static int64_t long_quotient(uint64_t n, uint64_t d) { return n / d; }
#endif
};

inline constexpr int kMaxAxes = 8;

/// One operand's strides, in elements, along the axes of a Walk.
struct Steps {
  int64_t along[kMaxAxes];
};

/// Turns a row-major index into coordinates. Axis 0 is the innermost, and there is at least one.
struct Walk {
  int ndim;
  Divider lengths[kMaxAxes];

#ifdef __CUDACC__
  /// Calls `visitor(axis, coordinate)` for each axis.
  template <class Visitor>
  void visit(int64_t index, Visitor visitor) const {
#pragma unroll 1
    for (int axis = 0; axis + 1 < ndim; ++axis) visitor(axis, lengths[axis].split(index));
    visitor(ndim - 1, index);
  }
  int64_t offset(int64_t index, const Steps& steps) const {
    int64_t sum = 0;
    visit(index, [&](int axis, int64_t at) { sum += at * steps.along[axis]; });
    return sum;
  }
#endif
};

/// Integers of any dtype.
struct IndexArray {
  const void* data;
  int32_t item_bytes;
  bool is_signed;

#ifdef __CUDACC__
  /// One that is too large for int64 gives the largest.
  int64_t operator[](int64_t i) const {
    if (item_bytes == 4) return is_signed ? as<int32_t>(i) : as<uint32_t>(i);
    if (item_bytes == 2) return is_signed ? as<int16_t>(i) : as<uint16_t>(i);
    if (item_bytes == 1) return is_signed ? as<int8_t>(i) : as<uint8_t>(i);
    const int64_t index = as<int64_t>(i);
    return is_signed || index >= 0 ? index : ~uint64_t{0} >> 1;
  }
  template <class T>
  int64_t as(int64_t i) const {
    return static_cast<const T*>(data)[i];
  }
#endif
};

/// See cuda/device/faults.h.
struct Fault {
  volatile uint64_t* flag;
  uint64_t batch;

#ifdef __CUDACC__
  void raise() const {
    if (*flag == 0) *flag = batch;
  }
#endif
};

}  // namespace brazen::cuda
