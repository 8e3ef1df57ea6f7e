#pragma once

#include "base.h"

namespace simulator {

/// What the simulator keeps in the 128 opaque bytes of a CUtensorMap. Unused axes have size 1.
struct TensorMap {
  static constexpr u32 kSeal = 0x7E450A11;
  static constexpr int kMaxRank = 5;

  u64 address;
  std::array<u64, kMaxRank> sizes;
  /// In bytes. The first is the size of an element.
  std::array<u64, kMaxRank> strides;
  std::array<std::uint16_t, kMaxRank> box;
  std::array<u8, kMaxRank> steps;
  u8 rank;
  /// The span of the swizzle in bytes, or 16 for none.
  u8 span;
  bool fills_nan;
  /// The name of the element's type in PTX.
  std::array<char, 5> type;
  u32 seal = kSeal;
};

/// Where the bytes at a shared address really lie: 16-byte chunks change places within `span`.
constexpr u64 swizzled(u64 address, u64 span) { return address ^ (address >> 3 & (span - 16)); }

}  // namespace simulator
