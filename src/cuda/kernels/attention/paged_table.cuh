#pragma once

// The tables of paged attention, which only the device can read. Each warp reads them for itself,
// so blocks find their work with no barrier. A row that points outside the arrays counts as unused,
// and pages are clamped, so nothing here depends on the tables being right.

#include "cuda/kernels/attention/block.cuh"
#include "cuda/kernels/attention/paged_args.h"

namespace brazen::cuda {

/// One sequence, as a contiguous problem but for its keys and values.
struct SequenceArgs : AttentionArgs {
  PageList list;
  int first_page;
  bool is_early;  ///< Before `await_inputs`, when the pages are only a guess.
};

template <class Traits>
struct PagedTraits : Traits {
  using Args = SequenceArgs;
};

template <class T>
__forceinline__ SequenceArgs args_of(const PagedArgs& all, Sequence sequence,
                                     bool is_early = false) {
  SequenceArgs args{all, all.list, sequence.first_page, is_early};
  args.q.data = all.q.row<T>(0, 0, sequence.first);
  args.out.data = all.out.row<T>(0, 0, sequence.first);
  const int earlier = sequence.length - sequence.count;
  args.keys = {earlier - all.window + 1, earlier + 1, sequence.length};
  args.rows = sequence.count * all.group_size;
  args.spans.data = nullptr;
  return args;
}

/// As StridedRows. Each row looks up its own page, so a step may start anywhere.
template <class T>
struct PagedRows {
  __forceinline__ const T* operator[](int position) const {
    const int* entry =
        list.pages +
        min(static_cast<unsigned>(first_page) + (position >> list.shift), list.entries - 1U);
    const unsigned page = is_early ? peek(entry) : __ldg(entry);
    const unsigned place = position & ((1 << list.shift) - 1);
    return data +
           (uint64_t{min(page, list.pool_pages - 1U)} * page_stride + uint64_t{place} * stride);
  }

  PageList list;
  int first_page;
  bool is_early;
  const T* data;
  unsigned page_stride, stride;
};

template <class T>
__forceinline__ PagedRows<T> rows_of_head(const SequenceArgs& args, const HeadTensor& tensor, int,
                                          int head, int first_column) {
  return {args.list,
          args.first_page,
          args.is_early,
          tensor.row<T>(0, head, 0) + first_column,
          static_cast<unsigned>(tensor.batch_stride),
          static_cast<unsigned>(tensor.position_stride)};
}

/// The entries of the list of pages that a sequence reads.
struct Entries {
  __forceinline__ Entries(const PagedArgs& args, Sequence sequence) {
    const int64_t oldest = int64_t{sequence.length} - sequence.count + 1 - args.window;
    begin = sequence.first_page + (max(oldest, int64_t{0}) >> args.list.shift);
    end = sequence.first_page + ((int64_t{sequence.length} - 1) >> args.list.shift) + 1;
  }

  int64_t begin, end;
};

/// A row as it is used: with a count of 0 unless it is in range.
__forceinline__ Sequence checked(const PagedArgs& args, Sequence row) {
  const Entries entries(args, row);
  const bool is_in_range = row.count > 0 && row.first >= 0 &&
                           row.first <= args.queries - row.count && row.count <= row.length &&
                           row.length <= kMaxPositions && entries.begin >= 0 &&
                           entries.end <= args.list.entries;
  return is_in_range ? row : Sequence{};
}

__forceinline__ Sequence sequence_at(const PagedArgs& args, int index) {
  return index >= 0 && index < args.sequence_count ? checked(args, args.sequences[index])
                                                   : Sequence{};
}

/// Goes through the sequences, 32 at a time. The whole warp must call its members.
class SequenceScan {
 public:
  /// `own` is the lane's row among the first 32. With no more than those, no memory is read.
  __forceinline__ explicit SequenceScan(Sequence own = {}) : own_(own) {}

  /// Each lane visits some of the rows, used or not. This must come before any `find`.
  __forceinline__ void for_each(const PagedArgs& args, auto visitor) const {
    visitor(own_);
#pragma unroll 4
    for (int first = kWarp; first < args.sequence_count; first += kWarp)
      visitor(sequence_at(args, first + threadIdx.x % kWarp));
  }

  struct Found {
    Sequence sequence;
    int64_t start;
  };

  /// With the sequences laid end to end, each as long as its `cost`, the one that lies at a place.
  /// Its count is 0 if there is none. Later calls must not ask for earlier places.
  __forceinline__ Found find(const PagedArgs& args, int64_t place, auto cost) {
    const int lane = threadIdx.x % kWarp;
    while (first_ < args.sequence_count) {
      const int64_t own = cost(own_), end = before_ + warp_scan(own, Plus{}, lane);
      if (const unsigned past = __ballot_sync(kAllLanes, end > place); past != 0)
        return shuffle_from(Found{own_, end - own}, __ffs(past) - 1);
      before_ = shuffle_from(end, kWarp - 1);
      first_ += kWarp;
      own_ = sequence_at(args, first_ + lane);
    }
    return {};
  }

 private:
  Sequence own_;
  int first_ = 0;
  int64_t before_ = 0;
};

/// Where the tokens of the last used row before `index` end. The whole warp must call this.
__forceinline__ int end_before(const PagedArgs& args, int index) {
#pragma unroll 1
  for (; index > 0; index -= kWarp) {
    const Sequence row = sequence_at(args, index - 1 - static_cast<int>(threadIdx.x % kWarp));
    if (const unsigned used = __ballot_sync(kAllLanes, row.count > 0); used != 0)
      return shuffle_from(row.first + row.count, __ffs(used) - 1);
  }
  return 0;
}

/// Reports tables that are wrong, and clears the output of the tokens that no sequence has. The
/// last blocks do it, since they are the likeliest to have nothing else to do.
template <class T>
__forceinline__ void check_and_pad(const PagedArgs& args) {
  const int blocks = min(max(args.sequence_count, args.queries), static_cast<int>(gridDim.x));
  const int block = gridDim.x - 1 - blockIdx.x;
  if (blockIdx.y != 0 || block >= blocks) return;
  const int lane = threadIdx.x % kWarp, warps = blocks * (blockDim.x / kWarp);
  const int warp = warp_in_block() * blocks + block;
  const auto clear = [&](int begin, int end, int first_thread, int threads) {
    auto* const packs = args.out.row<Pack<T, kPackLength<T>>>(0, 0, 0);
    const int64_t each = args.out.position_stride / kPackLength<T>;
#pragma unroll 1
    for (int64_t at = begin * each + first_thread; at < end * each; at += threads)
      store_pack(packs[at].items, Pack<T, kPackLength<T>>{});
  };
#pragma unroll 1
  for (int index = warp; index < args.sequence_count; index += warps) {
    if (args.sequences[index].count == 0) continue;
    const Sequence row = sequence_at(args, index);
    const int free_token = end_before(args, index);
    bool is_wrong = row.count == 0 || row.first < free_token;
    if (!is_wrong) {
      clear(free_token, row.first, lane, kWarp);
      const Entries entries(args, row);
#pragma unroll 4
      for (int64_t entry = entries.begin + lane; entry < entries.end; entry += kWarp)
        is_wrong |= static_cast<unsigned>(args.list.pages[entry]) >= args.list.pool_pages;
    }
    if (is_wrong) args.fault.raise();
  }
  clear(end_before(args, args.sequence_count), args.queries, warp * kWarp + lane, warps * kWarp);
}

}  // namespace brazen::cuda
