#pragma once

#include "core/graph/op.h"

namespace brazen::op {

/// Input: uint32 keys, along a last axis of length 2. The output's shape begins with their other
/// axes, and each key's part of it holds the leading bytes of n little-endian words, as few as will
/// do. With h = ceil(n / 2), `threefry` of the counter (i, i + h) gives words i and i + h, except
/// that for odd n the last counter is (h - 1, 0). Counters wrap at 32 bits; so that they do not
/// repeat, i >> 32 is XORed into the key's first word.
inline constinit Op kRandomBits{"RandomBits"};

}  // namespace brazen::op
