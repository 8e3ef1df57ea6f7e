// Elements become unsigned keys that order as they do, so that one sort serves every dtype.

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "core/ops/sort.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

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
constexpr int kIndexBits = 32;

template <class T>
using ItemFor = std::conditional_t<sizeof(T) <= 4, NarrowItem, WideItem>;

template <class T>
void load_items(const std::byte* row, int64_t stride, int64_t length, void* destination) {
  const T* values = reinterpret_cast<const T*>(row);
  auto* items = static_cast<ItemFor<T>*>(destination);
  for (int64_t i = 0; i < length; ++i) {
    items[i] = ItemFor<T>{key_of(values[i * stride])} << kIndexBits | static_cast<uint32_t>(i);
  }
}

/// Orders one row after another, all of one length, in the same memory.
template <class Item>
class RowSorter {
 public:
  RowSorter(int64_t length, int key_bits, int64_t kth)
      : length_(length),
        key_bits_(key_bits),
        kth_(kth),
        // Each pass of a radix sort has a fixed cost, which only a long enough row repays.
        by_radix_(kth == op::kWholeOrder && length >= 3 * key_bits),
        digit_bits_(digit_bits_for(length, key_bits)),
        items_(by_radix_ ? 2 * length : length),
        starts_(by_radix_ ? int64_t{1} << digit_bits_ : 1) {}

  Item* items() const { return items_.data(); }

  /// Arranges `items()`, and gives the result.
  const Item* arrange() const {
    if (by_radix_) return radix_sort();
    if (kth_ == op::kWholeOrder) {
      std::sort(items(), items() + length_);
    } else {
      select();
    }
    return items();
  }

 private:
  /// Wider digits save passes, but their counts must be cleared and summed, and should stay cached.
  static int digit_bits_for(int64_t length, int key_bits) {
    return key_bits > 16 && length >= 4096 ? 11 : 8;
  }

  const Item* radix_sort() const {
    const int64_t length = length_;
    const uint32_t digits = 1U << digit_bits_;
    uint32_t* starts = starts_.data();
    Item* from = items();
    Item* to = from + length;
    for (int shift = kIndexBits; shift < kIndexBits + key_bits_; shift += digit_bits_) {
      const auto digit = [=](Item item) {
        return static_cast<uint32_t>(item >> shift) & (digits - 1);
      };
      std::fill_n(starts, digits, 0);
      for (int64_t i = 0; i < length; ++i) ++starts[digit(from[i])];
      if (starts[digit(from[0])] == length) continue;
      std::exclusive_scan(starts, starts + digits, starts, 0U);
      for (int64_t i = 0; i < length; ++i) to[starts[digit(from[i])]++] = from[i];
      std::swap(from, to);
    }
    return from;
  }

  void select() const {
    Item* first = items();
    Item* last = first + length_;
    // A heap of the few at one end turns most items away with one well-predicted comparison.
    const int64_t few = std::min<int64_t>(length_ / 8, std::sqrt(length_) * 2);
    if (kth_ < few) {
      std::partial_sort(first, first + kth_ + 1, last);
    } else if (length_ - kth_ <= few) {
      const std::reverse_iterator top(last);
      std::partial_sort(top, top + (length_ - kth_), top + length_, std::greater{});
    } else {
      std::nth_element(first, first + kth_, last);
    }
  }

  int64_t length_;
  int key_bits_;
  int64_t kth_;
  bool by_radix_;
  int digit_bits_;
  Scratch<Item> items_;
  Scratch<uint32_t> starts_;
};

/// Orders along the last axis.
template <class Item>
void argsort_rows(const Tensor& in, const Tensor& out, int64_t kth) {
  const auto load = visit_dtype(in.dtype, []<class T>() { return &load_items<T>; });
  const int64_t length = in.dim(-1);
  const int64_t out_stride = out.stride(-1);
  const Shape rows = dims(in.shape, 0, -1);
  constexpr int64_t kElementCost = 16;
  parallel_for(product(rows), grain_for(kElementCost * length), [&](int64_t begin, int64_t end) {
    const RowSorter<Item> sorter(length, 8 * in.itemsize(), kth);
    Odometer<2> row(rows, {in.strides.data(), out.strides.data()}, begin);
    for (int64_t r = begin; r < end; ++r, row.next()) {
      load(in.data + row.offset(0) * in.itemsize(), in.stride(-1), length, sorter.items());
      const Item* items = sorter.arrange();
      uint32_t* indices = out.as<uint32_t>() + row.offset(1);
      for (int64_t i = 0; i < length; ++i)
        indices[i * out_stride] = static_cast<uint32_t>(items[i]);
    }
  });
}

/// A row of 16-bit keys this long repays a count for each possible key.
constexpr int64_t kCountedLength = 1 << 15;

template <class T>
void load_keys(const std::byte* row, int64_t stride, int64_t length, uint16_t* keys) {
  const T* values = reinterpret_cast<const T*>(row);
  if (stride == 1) {  // This loop is vectorised.
    for (int64_t i = 0; i < length; ++i) keys[i] = static_cast<uint16_t>(key_of(values[i]));
    return;
  }
  for (int64_t i = 0; i < length; ++i) keys[i] = static_cast<uint16_t>(key_of(values[i * stride]));
}

/// Orders long rows of 16-bit elements in one pass, which writes each index where it belongs. With
/// few rows, as in sampling a token, the threads each take a part of one.
void argsort_by_counting(const Tensor& in, const Tensor& out) {
  constexpr int64_t kKeys = 1 << 16;
  const auto load = visit_dtype(in.dtype, []<class T>() {
    return &load_keys<std::conditional_t<sizeof(T) == 2, T, uint16_t>>;
  });
  const int64_t length = in.dim(-1);
  const Shape rows = dims(in.shape, 0, -1);
  const int64_t parts =
      product(rows) > 1 ? 1 : std::min<int64_t>(thread_count(), length / kCountedLength);
  const auto start_of = [=](int64_t part) { return length * part / parts; };
  parallel_for(product(rows), 1, [&](int64_t begin, int64_t end) {
    const Scratch<uint16_t> keys(length);
    const Scratch<uint32_t> places(parts * kKeys);
    std::vector<uint16_t> lowest(parts), highest(parts);
    Odometer<2> row(rows, {in.strides.data(), out.strides.data()}, begin);
    for (int64_t r = begin; r < end; ++r, row.next()) {
      parallel_tasks(parts, [&](int64_t part) {
        const int64_t first = start_of(part);
        const std::span own(&keys[first], start_of(part + 1) - first);
        load(in.data + (row.offset(0) + first * in.stride(-1)) * in.itemsize(), in.stride(-1),
             std::ssize(own), own.data());
        uint32_t* counts = &places[part * kKeys];
        std::fill_n(counts, kKeys, 0);
        uint16_t low = UINT16_MAX, high = 0;
        for (const uint16_t key : own) low = std::min(low, key), high = std::max(high, key);
        for (const uint16_t key : own) ++counts[key];
        lowest[part] = low;
        highest[part] = high;
      });
      uint32_t next = 0;
      const int64_t last_key = std::ranges::max(highest);
      for (int64_t key = std::ranges::min(lowest); key <= last_key; ++key) {
        for (int64_t part = 0; part < parts; ++part) {
          const uint32_t count = std::exchange(places[part * kKeys + key], next);
          next += count;
        }
      }
      parallel_tasks(parts, [&](int64_t part) {
        uint32_t* own = &places[part * kKeys];
        uint32_t* indices = out.as<uint32_t>() + row.offset(1);
        const int64_t stride = out.stride(-1);
        for (int64_t i = start_of(part), last = start_of(part + 1); i < last; ++i)
          indices[own[keys[i]]++ * stride] = static_cast<uint32_t>(i);
      });
    }
  });
}

void argsort_kernel(Task& task) {
  const int64_t kth = task.params<op::ArgSortParams>().kth;
  const Tensor& in = task.input(0);
  const auto axis = static_cast<int>(task.params<op::ArgSortParams>().axis);
  const Tensor& out = task.allocate();
  if (in.itemsize() == 2 && kth == op::kWholeOrder && in.shape[axis] >= kCountedLength) {
    return argsort_by_counting(in.with_axis_last(axis), out.with_axis_last(axis));
  }
  const auto run = in.itemsize() <= 4 ? argsort_rows<NarrowItem> : argsort_rows<WideItem>;
  run(in.with_axis_last(axis), out.with_axis_last(axis), kth);
}

template <class T>
uint32_t count_before(const std::byte* sequence, int64_t length, const std::byte* value,
                      bool right) {
  const T* first = reinterpret_cast<const T*>(sequence);
  const uint64_t key = key_of(*reinterpret_cast<const T*>(value));
  const auto is_before = [&](const T& element) {
    const uint64_t other = key_of(element);
    return other < key || (right && other == key);
  };
  return std::partition_point(first, first + length, is_before) - first;
}

void searchsorted_kernel(Task& task) {
  const Tensor sequences = row_major(task.input(0));
  const Tensor values = row_major(task.input(1));
  const Tensor& out = task.allocate();
  const bool right = task.params<op::SearchSortedParams>().right != 0;
  const auto search = visit_dtype(values.dtype, []<class T>() { return &count_before<T>; });
  const int64_t length = sequences.dim(-1);
  const int64_t itemsize = values.itemsize();
  const int64_t per_sequence = product(dims(values.shape, sequences.ndim() - 1));
  constexpr int64_t kSearchCost = 64;
  parallel_for(values.size(), grain_for(kSearchCost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::byte* sequence = sequences.data + i / per_sequence * length * itemsize;
      out.as<uint32_t>()[i] = search(sequence, length, values.data + i * itemsize, right);
    }
  });
}

const RegisterKernel kArgSort(op::kArgSort, DeviceType::cpu, argsort_kernel);
const RegisterKernel kSearchSorted(op::kSearchSorted, DeviceType::cpu, searchsorted_kernel);

}  // namespace
}  // namespace brazen::cpu
