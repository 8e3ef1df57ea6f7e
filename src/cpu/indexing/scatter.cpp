#include <algorithm>

#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/indexing/index_walk.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

using Run = IndexWalk::Run;

template <class T>
bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression): std::isnan takes no complex numbers
}

template <class T>
bool is_before(T a, T b) {
  if constexpr (std::is_same_v<T, complex64_t>) {
    return a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag());
  } else {
    return a < b;
  }
}

template <ScatterMode kMode, class T>
T combine(T old, T update) {
  if constexpr (kMode == ScatterMode::assign) {
    return update;
  } else if constexpr (kMode == ScatterMode::max || kMode == ScatterMode::min) {
    const bool wins = kMode == ScatterMode::max ? is_before(old, update) : is_before(update, old);
    return (wins && !is_nan(old)) || is_nan(update) ? update : old;
  } else {
    // Unsigned arithmetic wraps where signed would overflow.
    using Number = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto a = static_cast<Number>(old);
    const auto b = static_cast<Number>(update);
    return static_cast<T>(kMode == ScatterMode::add ? a + b : a * b);
  }
}

template <ScatterMode kMode, class T>
void write_run(const Tensor& table, const Tensor& updates, const Run& run, bool is_row) {
  const T* values = updates.as<T>() + run.value_offset;
  const auto [count, offsets, value_offset, stride] = run;
  T* elements = table.as<T>();
  if (is_row) {
    if (offsets[0] == IndexWalk::kNoElement) return;
    T* __restrict row = elements + offsets[0];
    for (int64_t i = 0; i < count; ++i) row[i] = combine<kMode>(row[i], values[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (offsets[i] == IndexWalk::kNoElement) continue;
    elements[offsets[i]] = combine<kMode>(elements[offsets[i]], values[i * stride]);
  }
}

/// In the order of ScatterMode.
template <class T>
constexpr std::array kWriters{write_run<ScatterMode::assign, T>, write_run<ScatterMode::add, T>,
                              write_run<ScatterMode::multiply, T>, write_run<ScatterMode::max, T>,
                              write_run<ScatterMode::min, T>};

/// Threads share out an axis on which they cannot meet, so every element sees its updates in order.
void write_in_order(const IndexWalk& walk, ScatterMode mode, const Tensor& table,
                    const Tensor& updates) {
  // Any byte but 0 is true, so booleans combine as bytes: by their maximum for `or`.
  if (table.dtype == bool_ && mode == ScatterMode::add) mode = ScatterMode::max;
  if (table.dtype == bool_ && mode == ScatterMode::multiply) mode = ScatterMode::min;
  const auto write = visit_dtype(table.dtype, [&]<class T>() {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    return kWriters<Stored>[static_cast<size_t>(mode)];
  });
  const IndexWalk::Split split = walk.disjoint_split();
  parallel_for(split.length, split.grain, [&](int64_t begin, int64_t end) {
    const IndexWalk part = walk.part(split, begin, end);
    part.for_runs(0, part.size(),
                  [&](const Run& run) { write(table, updates, run, walk.has_rows()); });
  });
}

/// A row of updates, or a single one, and where it goes.
struct Write {
  int64_t table_offset, value_offset;
};

/// Writes to one place end up side by side, in their first order.
std::vector<Write> sorted_writes(const IndexWalk& walk) {
  std::vector<Write> writes;
  writes.reserve(walk.size() / walk.row_length());
  walk.for_runs(0, walk.size(), [&](const Run& run) {
    for (int64_t i = 0; i < (walk.has_rows() ? 1 : run.count); ++i) {
      if (run.table_offsets[i] == IndexWalk::kNoElement) continue;
      writes.push_back({run.table_offsets[i], run.value_offset + i * run.value_stride});
    }
  });
  std::ranges::stable_sort(writes, {}, &Write::table_offset);
  return writes;
}

/// Combines rows that all go to one place, and rounds once.
template <class Half>
void accumulate_group(std::span<const Write> group, int64_t length, ScatterMode mode,
                      const Tensor& table, const Tensor& updates) {
  constexpr int64_t kBlock = 1024;
  float totals[kBlock];
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t count = std::min(kBlock, length - start);
    Half* row = table.as<Half>() + group[0].table_offset + start;
    std::copy_n(row, count, totals);
    for (const Write& write : group) {
      const Half* values = updates.as<Half>() + write.value_offset + start;
      if (mode == ScatterMode::add) {
        for (int64_t i = 0; i < count; ++i) totals[i] += values[i];
      } else {
        for (int64_t i = 0; i < count; ++i) totals[i] *= values[i];
      }
    }
    std::copy_n(totals, count, row);
  }
}

/// Adds or multiplies into a half table without widening the rows that nothing is written to.
void accumulate_sparsely(const IndexWalk& walk, ScatterMode mode, const Tensor& table,
                         const Tensor& updates) {
  const std::vector<Write> writes = sorted_writes(walk);
  const int64_t count = std::ssize(writes);
  const auto accumulate =
      table.dtype == float16 ? accumulate_group<float16_t> : accumulate_group<bfloat16_t>;
  parallel_for(count, grain_for(walk.row_length()), [&](int64_t begin, int64_t end) {
    // A group belongs to the piece in which it starts.
    for (int64_t first = begin; first < end; ++first) {
      const int64_t place = writes[first].table_offset;
      if (first > 0 && writes[first - 1].table_offset == place) continue;
      int64_t last = first + 1;
      while (last < count && writes[last].table_offset == place) ++last;
      accumulate({&writes[first], writes.data() + last}, walk.row_length(), mode, table, updates);
    }
  });
}

void scatter_kernel(Task& task) {
  const Shape domain = op::indexing_domain(op::kScatter, task);
  const ScatterMode mode = task.params<op::IndexingParams>().mode;
  // These views are taken first, so that a table that is also another input is not donated.
  const Tensor compact_updates = task.input(1);
  const Tensor updates = compact_updates.broadcast_to(domain);
  if (checked_size("scatter", domain) == 0) return task.alias(task.input(0));
  const std::vector<Tensor> indices = checked_indices(task, 2);
  const Tensor& table = task.donate_or_copy(0);

  const IndexWalk walk(task.params(), table, updates, indices);
  const bool rounds = mode == ScatterMode::add || mode == ScatterMode::multiply;
  if (!rounds || !is_half(table.dtype)) return write_in_order(walk, mode, table, updates);

  // Sorting one write costs about as much as widening and narrowing this many elements.
  constexpr int64_t kSortCost = 64;
  if (table.size() / kSortCost > walk.size() / walk.row_length()) {
    return accumulate_sparsely(walk, mode, table, updates);
  }
  const Tensor wide_table = converted(table, float32);
  const Tensor wide_updates = converted(compact_updates, float32).broadcast_to(domain);
  write_in_order({task.params(), wide_table, wide_updates, indices}, mode, wide_table,
                 wide_updates);
  convert(wide_table, table);
}

const RegisterKernel kScatter(op::kScatter, DeviceType::cpu, scatter_kernel);

}  // namespace
}  // namespace brazen::cpu
