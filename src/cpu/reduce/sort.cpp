// Sorting, partitioning and searching.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "core/ops/sort.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/reduce/reduce.h"
#include "cpu/reduce/select.h"

namespace brazen::cpu {
namespace {

template <class T>
void load_items(const std::byte* row, int64_t stride, int64_t length, void* destination) {
  const T* values = reinterpret_cast<const T*>(row);
  auto* items = static_cast<ItemFor<T>*>(destination);
  for (int64_t i = 0; i < length; ++i) {
    items[i] = ItemFor<T>{key_of(values[i * stride])} << kIndexBits | static_cast<uint32_t>(i);
  }
}

/// Up to this many elements at one end of a partition are picked out, and come sorted.
int64_t few_of(int64_t length) { return std::min<int64_t>(length / 8, std::sqrt(length) * 2); }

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
    const int64_t few = few_of(length_);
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

/// From this length on, a partition is a selection.
constexpr int64_t kSelectedLength = 1024;

template <class T>
void offer_row(const std::byte* row, int64_t length, bool lowest, void* highest) {
  using Key = KeyFor<T>;
  const T* values = reinterpret_cast<const T*>(row);
  const Key flip = lowest ? ~Key{0} : 0;
  static_cast<Highest<ItemFor<T>>*>(highest)->collect(
      length, 0, lowest, [=](int64_t i) { return static_cast<Key>(key_of(values[i]) ^ flip); });
}

/// Partitions long, dense rows of which only few elements belong at one end.
template <class Item>
void partition_few(const Tensor& in, uint32_t* out, int64_t kth) {
  const auto offer = visit_dtype(in.dtype, []<class T>() { return &offer_row<T>; });
  const int64_t length = in.dim(-1);
  const bool lowest = kth < length / 2;
  const int64_t count = lowest ? kth + 1 : length - kth, first = lowest ? 0 : kth;
  const Shape rows = dims(in.shape, 0, -1);
  parallel_for(product(rows), grain_for(length), [&](int64_t begin, int64_t end) {
    Highest<Item> highest(count, length);
    for (int64_t r = begin; r < end; ++r) {
      offer(in.data + offset_of(r, rows, in.strides) * in.itemsize(), length, lowest, &highest);
      const std::span<Item> chosen = highest.items();
      std::ranges::sort(chosen);
      if (lowest) std::ranges::reverse(chosen);
      // Every other index stays in its own place, unless a chosen one needs that.
      uint32_t* indices = out + r * length;
      std::iota(indices, indices + length, 0U);
      constexpr uint32_t kTaken = UINT32_MAX;
      for (const Item item : chosen) indices[index_of(item, lowest)] = kTaken;
      const uint32_t* displaced = indices + first;
      for (const Item item : chosen) {
        const int64_t index = index_of(item, lowest);
        if (index >= first && index < first + count) continue;
        while (*displaced == kTaken) ++displaced;
        indices[index] = *displaced++;
      }
      for (int64_t i = 0; i < count; ++i) indices[first + i] = index_of(chosen[i], lowest);
    }
  });
}

/// Partitions long rows around the key at `kth`: lower keys, equal ones and higher ones each keep
/// their order.
template <class Item>
void partition_by_radix(const Tensor& in, uint32_t* out, int64_t kth) {
  const auto load = visit_dtype(in.dtype, []<class T>() { return &load_items<T>; });
  const int64_t length = in.dim(-1);
  const Shape rows = dims(in.shape, 0, -1);
  parallel_for(product(rows), grain_for(8 * length), [&](int64_t begin, int64_t end) {
    const Scratch<Item> items(2 * length);
    for (int64_t r = begin; r < end; ++r) {
      load(in.data + offset_of(r, rows, in.strides) * in.itemsize(), 1, length, items.data());
      const auto [key, above, ties] =
          radix_select<Item>({items.data(), items.data() + length}, &items[length],
                             8 * in.itemsize(), uint32_t(length - kth), [](Item) { return 1U; });
      uint32_t* indices = out + r * length;
      int64_t low = 0, equal = length - above - ties, high = length - above;
      for (int64_t i = 0; i < length; ++i) {
        // As arithmetic, since no branch here could be predicted.
        const auto own = static_cast<uint64_t>(items[i] >> kIndexBits);
        const int64_t is_low = own<key, is_high = own> key;
        indices[equal + (-is_low & (low - equal)) + (-is_high & (high - equal))] = i;
        low += is_low;
        high += is_high;
        equal += 1 - is_low - is_high;
      }
    }
  });
}

template <class Item>
void order_rows(const Tensor& in, const Tensor& out, int64_t kth) {
  const int64_t length = in.dim(-1);
  if (kth == op::kWholeOrder || length < kSelectedLength) return argsort_rows<Item>(in, out, kth);
  const Tensor dense = out.is_row_major() ? out : Tensor::empty(out.shape, uint32);
  const bool is_few = std::min(kth + 1, length - kth) <= few_of(length);
  (is_few ? partition_few<Item> : partition_by_radix<Item>)(with_dense_rows(in),
                                                            dense.as<uint32_t>(), kth);
  if (dense.data != out.data) copy(dense, out);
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
  const auto [axis, kth] = task.params<op::ArgSortParams>();
  argsort(task.input(0).with_axis_last(static_cast<int>(axis)),
          task.allocate().with_axis_last(static_cast<int>(axis)), kth);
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

void argsort(const Tensor& rows, const Tensor& order, int64_t kth) {
  if (rows.itemsize() == 2 && kth == op::kWholeOrder && rows.dim(-1) >= kCountedLength) {
    return argsort_by_counting(rows, order);
  }
  (rows.itemsize() <= 4 ? order_rows<NarrowItem> : order_rows<WideItem>)(rows, order, kth);
}

}  // namespace brazen::cpu
