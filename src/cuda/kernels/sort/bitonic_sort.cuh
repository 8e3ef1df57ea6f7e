#pragma once

// Batcher's bitonic sort, for lines that fit in a block. An item is a key above its index. No
// two are equal, so the order is the stable one.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/sort/keys.cuh"

namespace brazen::cuda {

template <class Key>
auto item_word() {
  if constexpr (sizeof(Key) == 4) return uint64_t{};
  if constexpr (sizeof(Key) < 4) return uint32_t{};
}

/// A key of up to 32 bits is the upper half of a word.
template <class Key>
struct SortItem {
  using Word = decltype(item_word<Key>());
  static SortItem of(Word key, uint32_t index) { return {key << 4 * sizeof(Word) | index}; }
  uint32_t index() const { return word & (kSortTile - 1); }
  bool operator<(SortItem other) const { return word < other.word; }
  Word word;
};

template <>
struct SortItem<uint64_t> {
  static SortItem of(uint64_t key, uint32_t index) {
    return {uint32_t(key >> 32), uint32_t(key), index};
  }
  uint32_t index() const { return position; }
  uint64_t key() const { return uint64_t{high} << 32 | low; }
  bool operator<(SortItem other) const {
    return (key() < other.key()) | ((key() == other.key()) & (position < other.position));
  }
  uint32_t high, low, position;
};

/// Orders each pair of a thread's items whose numbers differ by the bits of `kMask`, and then goes
/// on to nearer neighbours, from `kNext` down.
template <int kMask, int kNext, class Item>
__forceinline__ void order_own(Pack<Item, kSortItems>& items) {
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    if (i > (i ^ kMask)) continue;
    const Item a = items[i], b = items[i ^ kMask];
    items[i] = b < a ? b : a;
    items[i ^ kMask] = b < a ? a : b;
  }
  if constexpr (kNext > 0) order_own<kNext, kNext / 2>(items);
}

/// The same between threads whose numbers differ by `mask`. The first step of a merge pairs items
/// as in a mirror, which spares sorting every other run downwards.
template <bool kMirrors, class Item>
__forceinline__ void order_across(Pack<Item, kSortItems>& items, int mask, bool keeps_higher) {
  Item* exchange = shared_memory<Item>();
  Pack<Item, kSortItems> others;
  if (mask < kWarp) {
    others = shuffle_xor(items, mask);
  } else {
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) exchange[i * blockDim.x + threadIdx.x] = items[i];
    __syncthreads();
    others = make_pack<kSortItems>(
        [&](int i) { return exchange[i * blockDim.x + (threadIdx.x ^ mask)]; });
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const Item other = others[kMirrors ? kSortItems - 1 - i : i];
    if ((other < items[i]) != keeps_higher) items[i] = other;
  }
}

template <class Key>
__global__ __launch_bounds__(kSortThreads) void bitonic_sort(
    const __grid_constant__ BitonicArgs args) {
  using Item = SortItem<Key>;
  static_assert(kSortItems == 8);
  const int lanes = 1 << args.lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t row = thread_number() >> args.lane_bits;
  const int length = row < args.lines.count ? args.lines.length : 0;
  const Key* line = args.lines.start<Key>(row);
  await_inputs();

  const PackLayout layout(lane, lanes, length);
  const auto keys = load_keys(line, args.lines.stride, layout, args.rule);
  auto items = make_pack<kSortItems>([&](int i) { return Item::of(keys[i], layout.at(i)); });

  // Each thread sorts its own items, and then sorted runs are merged in pairs.
  order_own<1, 0>(items);
  order_own<3, 1>(items);
  order_own<7, 2>(items);
#pragma unroll 1
  for (int half = 1; half < lanes; half *= 2) {
    order_across<true>(items, 2 * half - 1, (lane & half) != 0);
#pragma unroll 1
    for (int mask = half / 2; mask > 0; mask /= 2)
      order_across<false>(items, mask, (lane & mask) != 0);
    order_own<4, 2>(items);
  }

  const auto order = make_pack<kSortItems>([&](int i) { return items[i].index(); });
  const int first = lane * kSortItems;
  store_ragged(args.order + row * length + first, order, length - first);
}

}  // namespace brazen::cuda
