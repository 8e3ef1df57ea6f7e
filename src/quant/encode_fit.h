#pragma once

// The search behind every GGUF encoder. It knows the numbers in a block, but not their layout.

#include "quant/encode.h"

namespace brazen::quant {

enum class Offsets : uint8_t {
  none,
  any,
  negative,  ///< Parts share the sign of the block's offset, and weights straddle zero.
};

/// A block is cut into parts, and a value in part p is
///
///   scale * multipliers[p] * level + offset * offset_multipliers[p]
///
/// with a float16 scale and offset, and integers for the rest.
struct Scheme {
  int lowest_level, highest_level;
  Offsets offsets = Offsets::none;
  int part_length = 32;
  int parts = 1;
  int lowest_multiplier = 1, highest_multiplier = 1;
  bool iq4_levels = false;  ///< The levels are `iq4_level`'s, rather than every integer.
};

inline constexpr int kMaxParts = 16;

struct Fit {
  float16_t scale, offset;
  int multipliers[kMaxParts];
  int offset_multipliers[kMaxParts];
  Byte codes[kMaxGroupSize];  ///< Counted from the lowest level.
};

Fit fit_block(const Scheme& scheme, const float* values);

}  // namespace brazen::quant
