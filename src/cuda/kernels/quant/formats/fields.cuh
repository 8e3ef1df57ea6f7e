#pragma once

// What decoders are made of: loads at any alignment, and the unpacking of fields
// of a few bits. Making any of these only loads, so it can be done long before the fields are used.

#include "cuda/kernels/quant/formats/levels.cuh"
#include "cuda/kernels/quant/formats/packed.h"

namespace brazen::cuda {

/// A weight is `scale * level + bias`.
struct ScaleBias {
  float scale, bias;
};

/// What things of this size are aligned to, when they follow each other from an aligned start.
constexpr int alignment_of(int bytes) { return bytes % 16 == 0 ? 16 : bytes & -bytes; }

template <class T>
__forceinline__ T load_as(const void* address) {
  return *static_cast<const T*>(address);
}

/// Words from an address that is a multiple of `kAlignment`.
template <int kCount, int kAlignment>
struct Words {
  Words() = default;
  Words(const void* address) {
    constexpr int kAtOnce = (kAlignment < 4 * kCount ? kAlignment : 4 * kCount) / 4;
#pragma unroll
    for (int i = 0; i < kCount; i += kAtOnce) {
      const auto pack = load_pack<kAtOnce>(static_cast<const uint32_t*>(address) + i);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) words[i + j] = pack[j];
    }
  }
  uint32_t operator[](int i) const { return words[i]; }

  uint32_t words[kCount];
};

/// Starts at the word that holds the first byte, but reads nothing after the last.
template <int kCount>
struct Words<kCount, 2> {
  Words() = default;
  Words(const void* address) {
    const auto* bytes = static_cast<const uint8_t*>(address);
    const int skipped = reinterpret_cast<uint64_t>(address) & 2;
    shift = 8 * skipped;
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = load_as<uint32_t>(bytes - skipped + 4 * i);
    words[kCount] = load_as<uint16_t>(bytes + 4 * kCount - 2);
  }
  uint32_t operator[](int i) const { return __funnelshift_r(words[i], words[i + 1], shift); }

  uint32_t words[kCount + 1], shift;
};

/// The `kBits` bits of each byte that start at bit `from`, moved to start at bit `to`.
template <int kBits>
__forceinline__ uint32_t byte_fields(uint32_t word, int from, int to = 0) {
  return __funnelshift_r(word, word, from - to) & (((1 << kBits) - 1) * kEachByte << to);
}

/// One chunk's fields of a quant::Planes, in which they must be one plane of 32 bytes.
template <class Planes, int kAlignment>
struct PlanarFields {
  static_assert(Planes::byte_of(kChunk - 1) == kChunk - 1);

  PlanarFields() = default;
  PlanarFields(const Planes& planes, unsigned chunk)
      : words(planes.bytes + Planes::byte_of(chunk * kChunk)),
        shift(Planes::bit_of(chunk * kChunk)) {}

  /// Fields `4 * word` and up, a byte each, from bit `to` of that byte.
  uint32_t operator()(int word, int to = 0) const {
    return byte_fields<8 / Planes::kPlanes>(words[word], shift, to);
  }

  Words<kChunk / 4, kAlignment> words;
  unsigned shift;
};

}  // namespace brazen::cuda
