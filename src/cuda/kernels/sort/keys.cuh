#pragma once

#include "cuda/kernels/reduce/packs.cuh"
#include "cuda/kernels/sort/args.h"

namespace brazen::cuda {

template <class Key>
inline constexpr Key kLastKey = static_cast<Key>(~Key{0});

/// Both zeros are in the middle of the range, and every NaN is at its top.
template <class Key>
__forceinline__ Key float_key(Key bits, Key infinity) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const Key magnitude = bits & (kSign - 1);
  if (magnitude > infinity) return kLastKey<Key>;
  return bits >= kSign ? kSign - magnitude : kSign + magnitude;
}

template <class Key>
__forceinline__ Key key_of(Key bits, const KeyRule& rule) {
  if (rule.kind == KeyRule::kInteger) return bits ^ rule.bits;
  if constexpr (sizeof(Key) == 1) return bits != 0;
  if constexpr (sizeof(Key) == 8) {
    if (rule.kind == KeyRule::kComplex) {
      const uint32_t real = float_key<uint32_t>(bits, rule.bits);
      const uint32_t imaginary = float_key<uint32_t>(bits >> 32, rule.bits);
      return max(real, imaginary) == kLastKey<uint32_t> ? kLastKey<Key>
                                                        : Key{real} << 32 | imaginary;
    }
  }
  return float_key<Key>(bits, rule.bits);
}

/// The keys of a thread's items, and the last key for those past the end.
template <class Key>
__forceinline__ Pack<Key, kSortItems> load_keys(const Key* line, int64_t stride, PackLayout layout,
                                                const KeyRule& rule, bool are_keys = false) {
  const auto loaded = Packs<Key, 1, kSortItems>{}.load(line, stride, layout);
  return make_pack<kSortItems>([&](int i) {
    const Key key = are_keys ? loaded[i][0] : key_of(loaded[i][0], rule);
    return layout.count(i) > 0 ? key : kLastKey<Key>;
  });
}

}  // namespace brazen::cuda
