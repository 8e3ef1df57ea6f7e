#pragma once

// Points are sorted by where they go, and the first of each run combines the run. So no two threads
// write one element, and the result never depends on timing.

#include "cuda/kernels/gather.cuh"
#include "cuda/kernels/scalar.cuh"

namespace brazen::cuda {

template <class Key>
inline constexpr Key kNowhere = ~Key{0};

template <class Key>
__global__ __launch_bounds__(kIndexingThreads) void scatter_keys(
    const __grid_constant__ ScatterKeysArgs args) {
  await_inputs();
  const int64_t point = thread_number();
  if (point >= args.count) return;
  int64_t offset;
  static_cast<Key*>(args.keys)[point] =
      find_element(args.addressing, point, offset) ? offset : kNowhere<Key>;
}

struct Assign;

template <class T, class Key>
struct SortedPoints {
  int64_t point(int64_t rank) const { return args.order != nullptr ? args.order[rank] : rank; }
  Key key(int64_t rank) const { return static_cast<const Key*>(args.keys)[point(rank)]; }
  bool goes_to(int64_t rank, Key place) const {
    return rank >= 0 && rank < args.points && key(rank) == place;
  }
  T update(int64_t rank, int64_t column_offset) const {
    return static_cast<const T*>(
        args.updates)[args.point_walk.offset(point(rank), args.point_updates) + column_offset];
  }

  /// The end of the run that `rank` is in, in steps that double and then halve.
  int64_t end_of_run(int64_t rank, Key place) const {
    int64_t step = 1;
    for (; goes_to(rank + step, place); step *= 2) rank += step;
    for (step /= 2; step > 0; step /= 2) rank += goes_to(rank + step, place) ? step : 0;
    return rank + 1;
  }

  const ScatterArgs& args;
};

/// `Row` is the scalar function that combines, or Assign.
template <class T, class Key, class Row>
__global__ __launch_bounds__(kIndexingThreads) void scatter(
    const __grid_constant__ ScatterArgs args) {
  await_inputs();
  const SortedPoints<T, Key> sorted{args};
  int64_t rank = thread_number();
  const int64_t column = args.columns.split(rank);
  const Key place = rank < args.points ? sorted.key(rank) : kNowhere<Key>;
  const int64_t column_offset = args.column_walk.offset(column, args.column_steps[1]);
  T* element =
      static_cast<T*>(args.table) + place + args.column_walk.offset(column, args.column_steps[0]);

  if constexpr (kIs<Row, Assign>) {
    if (place != kNowhere<Key> && !sorted.goes_to(rank + 1, place))
      *element = sorted.update(rank, column_offset);
  } else {
    const auto combine = [](Wide<T> a, Wide<T> b) {
      return static_cast<Wide<T>>(Row::value(a, b, b));
    };
    const auto run_total = [&](Wide<T> total, int64_t first, int64_t end, int step,
                               int64_t offset) {
#pragma unroll 4
      for (; first < end; first += step)
        total = combine(total, widen(sorted.update(first, offset)));
      return total;
    };
    const bool leads = place != kNowhere<Key> && !sorted.goes_to(rank - 1, place);
    const int64_t end = leads ? sorted.end_of_run(rank, place) : rank;
    // Where lanes would idle, as in a histogram, the warp shares out a long run.
    const bool shares = args.columns.divisor < kWarp && end - rank > 4 * kWarp;
    Wide<T> total = leads ? widen(*element) : Wide<T>(0);
    if (!shares) total = run_total(total, rank, end, 1, column_offset);
    const int lane = threadIdx.x % kWarp;
    for (unsigned left = __ballot_sync(kAllLanes, shares); left != 0; left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const int64_t first = shuffle_from(rank, owner) + lane,
                    offset = shuffle_from(column_offset, owner);
      const Wide<T> part = run_total(widen(sorted.update(first, offset)), first + kWarp,
                                     shuffle_from(end, owner), kWarp, offset);
      const Wide<T> whole = warp_reduce(part, combine);
      if (lane == owner) total = combine(total, whole);
    }
    if (leads) *element = narrow<T>(total);
  }
}

}  // namespace brazen::cuda
