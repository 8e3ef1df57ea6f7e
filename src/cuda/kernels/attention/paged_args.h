#pragma once

// The arguments of the kernels on a pool of pages (core/ops/paged.h).

#include "cuda/kernels/attention/args.h"

namespace brazen::cuda {

inline constexpr int kWriteThreads = 128;

/// An op::PagedSequence.
struct alignas(16) Sequence {
  int first, count, length, first_page;
};

struct PageList {
  const int* pages;
  int entries, pool_pages;
  int shift;  ///< The logarithm of the page size.
};

/// The queries and the output are a batch of one, and the batch axis of the keys and values is the
/// page. Those two have strides under 2^31. The grid's y is the slice.
struct PagedArgs : AttentionArgs {
  const Sequence* sequences;
  PageList list;
  Fault fault;
  int sequence_count;
  int window;      ///< With none, kMaxPositions.
  int few_tokens;  ///< `paged_decoding` takes the sequences that have at most so many.

  // For `paged_decoding`, whose partials have room for two tiles for each block.

  Divider round;     ///< The keys that a block's warps take at once.
  float merge_cost;  ///< The time to merge one split, in rounds.

  /// The blocks along x that `paged_prefill` may split keys among. Its partials have room for them.
  int split_blocks;
};

/// Where each token's rows go in a pool.
struct Slots {
  const int* of_token;
  Divider page_size;
  int64_t capacity;
  Fault fault;

#ifdef __CUDACC__
  /// The row of a head at a slot, or null if it is not to be written.
  template <class T>
  T* row(const HeadTensor& pool, int slot, int64_t head) const {
    if (slot >= capacity) fault.raise();
    if (slot < 0 || slot >= capacity) return nullptr;
    const int place = page_size.split(slot);
    return pool.row<T>(slot, head, place);
  }
#endif
};

struct WritePagesArgs {
  HeadTensor rows, pool;  ///< The batch axis of the rows is the token. Strides count words.
  Slots slots;
  Divider words, heads;  ///< What a thread's number is made of, innermost first.
  int64_t threads;
};

}  // namespace brazen::cuda
