#pragma once

#include <cstdint>

namespace brazen {

/// Encrypts the counter (x, y) in place with 20 rounds of Threefry-2x32 (Salmon, Moraes, Dror and
/// Shaw, 2011). `Word` is uint32_t or a vector of them.
template <class Word>
[[gnu::always_inline]] inline void threefry(uint32_t key0, uint32_t key1, Word& x, Word& y) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  constexpr uint32_t kKeyParity = 0x1BD11BDA;
  const uint32_t schedule[3] = {key0, key1, key0 ^ key1 ^ kKeyParity};
  x += key0;
  y += key1;
#pragma GCC unroll 5
  for (uint32_t group = 1; group <= 5; ++group) {
#pragma GCC unroll 4
    for (const int rotation : kRotations[(group - 1) % 2]) {
      x += y;
      y = ((y << rotation) | (y >> (32 - rotation))) ^ x;
    }
    x += schedule[group % 3];
    y += schedule[(group + 1) % 3] + group;
  }
}

}  // namespace brazen
