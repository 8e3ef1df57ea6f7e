#pragma once

// Radix select. A key is kept or not by how many keys are higher and by what they weigh, so the
// lowest that is kept can be found a digit at a time, from tallies. Weights are integers, so no sum
// depends on the order of atomics, and runs repeat exactly.

#include "cuda/kernels/scheduler/tiles.cuh"
#include "cuda/kernels/sort/keys.cuh"

namespace brazen::cuda {

/// For sampling, NaN's key wraps around to the bottom.
template <bool kFilters, class Key>
__forceinline__ Key rank_key(Key bits, const KeyRule& rule) {
  return key_of(bits, rule) + (kFilters ? 1 : 0);
}

/// A block's part of a row.
template <class Key>
struct Segment {
  __forceinline__ explicit Segment(const SelectArgs& args)
      : row(blockIdx.x),
        number(args.segments.split(row)),
        begin(number * args.segment_length),
        end(min(begin + args.segment_length, args.length)),
        line(static_cast<const Key*>(args.rows) + row * args.length) {}

  /// The whole block calls `visitor(elements, layout)` for each tile. A warp holds a stretch of the
  /// tile, and takes it an element for each lane at a time.
  __forceinline__ void for_each_tile(auto visitor) const {
    const int own = threadIdx.x / kWarp * kSortItems * kWarp + threadIdx.x % kWarp;
#pragma unroll 1
    for (int64_t first = begin; first < end; first += kSortTile) {
      const PackLayout layout(first + own, kWarp, end);
      const auto loaded = Packs<Key, 1, kSortItems>{}.load(line, 1, layout);
      visitor(make_pack<kSortItems>([&](int i) { return loaded[i][0]; }), layout);
    }
  }

  int64_t row, number, begin, end;
  const Key* line;
};

/// A key is kept only if fewer than this many come before it.
template <bool kFilters, class Key>
__forceinline__ int64_t rank_limit(const SelectArgs& args, int64_t row, Key key) {
  const int64_t top_k = args.top_k[row] > 0 ? args.top_k[row] : args.length;
  if constexpr (kFilters) {
    if (const float min_p = args.min_p[row]; min_p > 0) {
      const Key floor = __float_as_uint(args.peaks[row] + logf(min_p));
      if (key < rank_key<true>(floor, args.rule))
        return min(top_k, max(args.min_keep[row], int64_t{1}));
    }
  }
  return top_k;
}

/// Shared memory has a quick atomic addition only for 32 bits.
struct WideCounter {
  __forceinline__ void add(uint64_t amount) {
    const uint32_t part = amount;
    const bool carries = atomicAdd(&low, part) > ~part;
    if (const uint32_t rest = (amount >> 32) + carries; rest != 0) atomicAdd(&high, rest);
  }
  uint64_t value() const { return uint64_t{high} << 32 | low; }

  uint32_t low, high;
};

template <class Key, bool kFilters>
__global__ __launch_bounds__(kSortThreads) void select_digit(
    const __grid_constant__ SelectArgs args) {
  // Bin 0 has the keys above the known digits. Then come this pass's digits, from the highest.
  __shared__ uint32_t counts[kTallyEntries];
  __shared__ WideCounter masses[kTallyEntries];
  __shared__ uint64_t total_mass;
  const int entry = threadIdx.x;
  const bool has_entry = entry < kTallyEntries;
  if (has_entry) counts[entry] = 0, masses[entry] = {};
  const Segment<Key> segment(args);
  await_inputs();

  // Tally the segment.
  const bool is_first = args.shift + kDigitBits == 8 * sizeof(Key);
  Cutoff cutoff = is_first ? Cutoff{} : args.cutoffs[segment.row];
  const Key known = cutoff.key, top_digit = (known >> args.shift) + kDigits - 1;
  const float top_p = kFilters ? args.top_p[segment.row] : 1;
  const bool weighs = top_p < 1;
  const float peak = weighs ? args.peaks[segment.row] : 0;
  uint32_t count_above = 0;
  uint64_t mass_above = 0;
  __syncthreads();
  segment.for_each_tile([&](const auto& elements, PackLayout layout) {
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) {
      const Key key = rank_key<kFilters>(elements[i], args.rule), digits = key >> args.shift;
      if (layout.count(i) <= 0 || key < known) continue;
      uint64_t mass = 0;
      if constexpr (kFilters) {
        const float logit = __uint_as_float(elements[i]);
        if (weighs) mass = (logit == peak ? 1 : expf(fmaxf(logit - peak, -kInfinity))) * args.unit;
      }
      if (digits > top_digit) {
        ++count_above;
        mass_above += mass;
      } else {
        atomicAdd(&counts[top_digit - digits + 1], 1);
        if (mass != 0) masses[top_digit - digits + 1].add(mass);
      }
    }
  });
  count_above = warp_sum(count_above);
  if (weighs) mass_above = warp_sum(mass_above);
  if (threadIdx.x % kWarp == 0) {
    atomicAdd(&counts[0], count_above);
    masses[0].add(mass_above);
  }
  __syncthreads();
  uint32_t count = has_entry ? counts[entry] : 0;
  uint64_t mass = has_entry ? masses[entry].value() : 0;
  count += block_exclusive_sum(count);
  if (weighs) mass += block_exclusive_sum(mass);

  // The row's last block adds up the segments.
  const int segments = args.segments.divisor;
  const int64_t first = segment.row * segments * kTallyEntries + entry;
  if (segments > 1) {
    if (has_entry) {
      args.counts[first + segment.number * kTallyEntries] = count;
      if (weighs) args.masses[first + segment.number * kTallyEntries] = mass;
    }
    if (!is_last_split(segment.row, segments)) return;
    count = mass = 0;
#pragma unroll 16
    for (int other = 0; other < (has_entry ? segments : 0); ++other) {
      count += args.counts[first + other * kTallyEntries];
      if (weighs) mass += args.masses[first + other * kTallyEntries];
    }
  }
  if (has_entry) counts[entry] = count;
  if (entry == kDigits) total_mass = mass;
  __syncthreads();

  // It picks the lowest digit whose highest key would be kept.
  if (is_first) {
    const double share = fmaxf(top_p, 0) * static_cast<double>(total_mass);
    cutoff.mass_limit = weighs ? max(static_cast<uint64_t>(ceil(share)), uint64_t{1}) : 1;
  }
  const Key lowest = Key(top_digit - entry) << args.shift;
  const Key highest = lowest | ((Key{1} << args.shift) - 1);
  const bool is_kept = entry < kDigits && mass < cutoff.mass_limit &&
                       count < rank_limit<kFilters>(args, segment.row, highest);
  if (entry + 1 == block_sum(int{is_kept})) {
    args.cutoffs[segment.row] = {lowest, cutoff.mass_limit, count, counts[entry + 1] - count,
                                 entry};
  }
}

/// Calls `visitor(position, element, key, before)` for each element of a segment. `before` says how
/// many of the row's earlier keys are above the cutoff (x), and equal to it (y).
template <bool kFilters, class Key>
__forceinline__ void for_each_ranked(const SelectArgs& args, const Segment<Key>& segment,
                                     const Cutoff& cutoff, auto visitor) {
  static_assert(kMaxSegments <= kSortThreads);
  uint64_t earlier = 0;  // Both counts, side by side.
  if (threadIdx.x < segment.number) {
    const uint32_t* tally =
        args.counts + (blockIdx.x - segment.number + threadIdx.x) * kTallyEntries + cutoff.entry;
    earlier = uint64_t{tally[1] - tally[0]} << 32 | tally[0];
  }
  earlier = block_sum(earlier);
  const Key bound = cutoff.key;
  const unsigned lower_lanes = (1U << threadIdx.x % kWarp) - 1;
  segment.for_each_tile([&](const auto& elements, PackLayout layout) {
    const auto keys =
        make_pack<kSortItems>([&](int i) { return rank_key<kFilters>(elements[i], args.rule); });
    const auto is_above = [&](int i) { return layout.count(i) > 0 && keys[i] > bound; };
    const auto is_tie = [&](int i) { return layout.count(i) > 0 && keys[i] == bound; };
    const uint64_t own = thread_reduce<kSortItems>(
        [&](int i) { return uint64_t{is_tie(i)} << 32 | is_above(i); }, Plus{});
    const uint64_t of_warp = earlier + shuffle_from(block_exclusive_sum(own), 0);
    earlier += block_sum(own);
    uint32_t above = of_warp, ties = of_warp >> 32;
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) {
      const unsigned higher = __ballot_sync(kAllLanes, is_above(i));
      const unsigned equal = __ballot_sync(kAllLanes, is_tie(i));
      if (layout.count(i) > 0) {
        visitor(layout.at(i), elements[i], keys[i],
                uint2{above + __popc(higher & lower_lanes), ties + __popc(equal & lower_lanes)});
      }
      above += __popc(higher);
      ties += __popc(equal);
    }
  });
}

/// The lower keys, the equal ones and the higher ones each keep their order.
template <class Key>
__global__ __launch_bounds__(kSortThreads) void write_partition(
    const __grid_constant__ SelectArgs args) {
  const Segment<Key> segment(args);
  await_inputs();
  const Cutoff cutoff = args.cutoffs[segment.row];
  uint32_t* order = static_cast<uint32_t*>(args.out) + segment.row * args.length;
  const uint32_t first_above = args.length - cutoff.above, first_tie = first_above - cutoff.ties;
  for_each_ranked<false>(args, segment, cutoff, [&](uint32_t at, Key, Key key, uint2 before) {
    const uint32_t place = key > cutoff.key    ? first_above + before.x
                           : key == cutoff.key ? first_tie + before.y
                                               : at - before.x - before.y;
    order[place] = at;
  });
}

/// It may work in place.
template <class Key>
__global__ __launch_bounds__(kSortThreads) void write_filtered(
    const __grid_constant__ SelectArgs args) {
  const Segment<Key> segment(args);
  await_inputs();
  const Cutoff cutoff = args.cutoffs[segment.row];
  float* out = static_cast<float*>(args.out) + segment.row * args.length;
  const Key bound = cutoff.key;
  const int64_t ties_kept =
      bound == 0 ? 0 : rank_limit<true>(args, segment.row, bound) - cutoff.above;
  for_each_ranked<true>(args, segment, cutoff, [&](int64_t at, Key bits, Key key, uint2 before) {
    const bool is_kept = key > bound || (key == bound && before.y < ties_kept);
    out[at] = is_kept ? __uint_as_float(bits) : -kInfinity;
  });
}

}  // namespace brazen::cuda
