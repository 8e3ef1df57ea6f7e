#pragma once

// Two ways to find a row's highest keys without sorting it.

#include <algorithm>
#include <functional>
#include <span>

#include "core/memory/buffer.h"
#include "cpu/reduce/keys.h"

namespace brazen::cpu {

/// With its index inverted, the first of several equal keys is the highest item.
template <class Item>
uint32_t index_of(Item item, bool is_inverted) {
  return static_cast<uint32_t>(is_inverted ? ~item : item);
}

/// The `count` highest items of one row after another. Items that reach a floor are put aside, and
/// whenever there are twice too many, the lower half goes and the floor rises. So vector
/// comparisons turn most of a row away, and no order of it takes more than linear time.
template <class Item>
class Highest {
 public:
  Highest(int64_t count, int64_t length)
      : count_(count), items_(std::min(2 * count + kRun, length) + 1) {}

  /// Starts over, with the keys `key_at(i)` that are at least `least_key`.
  void collect(int64_t length, uint64_t least_key, bool inverts, auto key_at) {
    using Key = decltype(key_at(0));
    const uint32_t flip = inverts ? UINT32_MAX : 0;
    Item* const items = items_.data();
    Item floor = Item{least_key} << kIndexBits;
    int64_t size = 0;
    for (int64_t first = 0; first < length; first += kRun) {
      const int64_t run = std::min(kRun, length - first);
      if (run == kRun) {
        const auto floor_key = static_cast<Key>(floor >> kIndexBits);
        Key hits = 0;
        // If it were unrolled first, it would not be vectorised.
#pragma GCC unroll 1
        for (int64_t i = 0; i < kRun; ++i) hits += key_at(first + i) >= floor_key;
        if (hits == 0) continue;
      }
      for (int64_t i = first; i < first + run; ++i) {
        const Item item = Item{key_at(i)} << kIndexBits | (static_cast<uint32_t>(i) ^ flip);
        items[size] = item;
        size += item >= floor;
      }
      if (size > 2 * count_) floor = cut(std::exchange(size, count_));
    }
    if (size > count_) cut(size);
    size_ = std::min(size, count_);
  }

  /// In no order.
  std::span<Item> items() const { return {items_.data(), items_.data() + size_}; }

 private:
  static constexpr int64_t kRun = 32;

  /// Moves the highest to the front, and gives the lowest of them.
  Item cut(int64_t size) const {
    Item* const last = &items_[count_ - 1];
    std::nth_element(items_.data(), last, items_.data() + size, std::greater{});
    return *last;
  }

  int64_t count_, size_ = 0;
  Scratch<Item> items_;
};

template <class Weight>
struct Cutoff {
  uint64_t key;
  Weight above;  ///< The weight of the items with higher keys.
  int64_t ties;  ///< How many have this one.
};

/// The lowest key such that the items with higher keys weigh less than `limit`, a digit at a time
/// from the top. `spare` has room for the items.
template <class Item, class Weight>
Cutoff<Weight> radix_select(std::span<const Item> items, Item* spare, int64_t key_bits,
                            Weight limit, auto weight_of) {
  constexpr int kWideBits = 11, kNarrowBits = 8;
  Cutoff<Weight> cutoff{};
  while (key_bits > 0) {
    const int64_t bits =
        std::min<int64_t>(key_bits, items.size() >> kWideBits > 0 ? kWideBits : kNarrowBits);
    key_bits -= bits;
    const uint32_t highest = (1U << bits) - 1;
    const auto digit_of = [=](Item item) {
      return static_cast<uint32_t>(item >> (kIndexBits + key_bits)) & highest;
    };
    Weight bins[1 << kWideBits];
    std::fill_n(bins, highest + 1, 0);
    for (const Item item : items) bins[digit_of(item)] += weight_of(item);
    uint32_t digit = highest;
    for (; digit > 0 && cutoff.above + bins[digit] < limit; --digit) cutoff.above += bins[digit];
    cutoff.key |= uint64_t{digit} << key_bits;
    int64_t size = 0;
    for (const Item item : items) {
      spare[size] = item;
      size += digit_of(item) == digit;
    }
    items = {spare, spare + size};
  }
  cutoff.ties = std::ssize(items);
  return cutoff;
}

}  // namespace brazen::cpu
