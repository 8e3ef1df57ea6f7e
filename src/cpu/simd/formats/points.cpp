// Looks up the points of a grid. A gather instruction is no faster than plain loads, and on some
// processors it is far slower.

#include "cpu/simd/formats/decoders.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// Takes kCount words, and gives the one after them.
template <int kCount>
BRAZEN_INLINE std::byte* load_points(const uint16_t* grid, std::byte* pair) {
  BRAZEN_UNROLL
  for (int i = 0; i < kCount; ++i, pair += sizeof(uint32_t)) {
    const auto indices = load<uint32_t>(pair);
    uint32_t points = grid[indices & 0xffffU] | uint32_t{grid[indices >> 16]} << 16;
    // Otherwise the compiler builds vectors of them, a lane at a time.
    asm("" : "+r"(points));
    store(pair, points);
  }
  return pair;
}

#if BRAZEN_LANES == 16 && !defined(BRAZEN_EMULATED)
/// A block has two or four times kTogether words of indices.
constexpr int kTogether = 8, kSlice = 64;

/// Takes a slice of the grid at a time, and replaces those of kTogether vectors' indices that are
/// in it. With each slice, the idle scalar units load the points of kLoaded words that follow.
template <int kLoaded>
void permute_points(const uint16_t* grid, int size, U32* pairs) {
  __m512i found[kTogether], slices[kTogether];
  for (int i = 0; i < kTogether; ++i) {
    found[i] = native(pairs[i]);
    slices[i] = _mm512_srli_epi16(found[i], std::countr_zero(unsigned{kSlice}));
  }
  auto* rest = reinterpret_cast<std::byte*>(pairs + kTogether);
  Shorts slice{};
  for (const uint16_t* at = grid; at < grid + size; at += kSlice, slice += 1) {
    const auto low = load<__m512i>(at), high = load<__m512i>(at + kSlice / 2);
    for (int i = 0; i < kTogether; ++i) {
      const __mmask32 inside = _mm512_cmpeq_epi16_mask(slices[i], native(slice));
      found[i] = _mm512_mask2_permutex2var_epi16(low, found[i], inside, high);
    }
    rest = load_points<kLoaded>(grid, rest);
  }
  for (int i = 0; i < kTogether; ++i) pairs[i] = as<U32>(found[i]);
}

/// Does half of the lookups each way.
template <int kSize>
void share_points(const uint16_t* grid, U32* pairs, int count) {
  for (int first = 0; first < count; first += 2 * kTogether)
    permute_points<kTogether * kLanes / (kSize / kSlice)>(grid, kSize, pairs + first);
}
#endif

}  // namespace

void find_points(const uint16_t* grid, [[maybe_unused]] int size, U32* pairs, int count) {
#if BRAZEN_LANES == 16 && !defined(BRAZEN_EMULATED)
  if (size <= 512) {
    for (int first = 0; first < count; first += kTogether)
      permute_points<0>(grid, size, pairs + first);
    return;
  }
  if (size == 1024) return share_points<1024>(grid, pairs, count);
  // Intel's permutes and comparisons share one unit.
  if (size == 2048 && has_spare_adders()) return share_points<2048>(grid, pairs, count);
#endif
  for (int i = 0; i < count; ++i)
    load_points<kLanes>(grid, reinterpret_cast<std::byte*>(pairs + i));
}

}  // namespace brazen::cpu::BRAZEN_ISA
