#pragma once

// Elements become unsigned keys that order as they do, so that one sort serves every dtype.

#include <bit>
#include <cmath>
#include <limits>

#include "brazen/dtype.h"

namespace brazen::cpu {

/// The key of a float's bits: zero in the middle of the range, and every NaN at its top.
template <class Bits>
Bits float_key(Bits bits, Bits infinity) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const Bits magnitude = bits & (kSign - 1);
  const Bits negative = Bits{0} - (bits >> (8 * sizeof(Bits) - 1));
  const Bits key = kSign + (magnitude ^ negative) - negative;
  return magnitude > infinity ? std::numeric_limits<Bits>::max() : key;
}

/// A key with as many bits as T.
template <class T>
uint64_t key_of(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return reinterpret_cast<const uint8_t&>(value) != 0;  // `view` can put any byte there.
  } else if constexpr (std::is_same_v<T, complex64_t>) {
    if (std::isnan(value.real()) || std::isnan(value.imag())) return UINT64_MAX;
    return key_of(value.real()) << 32 | key_of(value.imag());
  } else if constexpr (is_half(dtype_of<T>)) {
    return float_key(value.bits, T(INFINITY).bits);
  } else if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    return float_key(std::bit_cast<Bits>(value), std::bit_cast<Bits>(T(INFINITY)));
  } else {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(std::numeric_limits<T>::min());
  }
}

// An item is a key above a 32-bit index. No two are equal, so every method gives the stable order.
using NarrowItem = uint64_t;
__extension__ using WideItem = unsigned __int128;
inline constexpr int kIndexBits = 32;

template <class T>
using ItemFor = std::conditional_t<sizeof(T) <= 4, NarrowItem, WideItem>;
template <class T>
using KeyFor = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;

}  // namespace brazen::cpu
