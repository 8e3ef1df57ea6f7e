#pragma once

// How a large product is cut into tasks. Only the depth of a block affects rounding, so the rest is
// free to follow the cache and the number of threads.

#include <algorithm>
#include <cstdint>

#include "cpu/dense/gemm.h"
#include "cpu/pool.h"

namespace brazen::cpu {

/// The depth of a packed block of the right-hand matrix.
inline constexpr int64_t kBlockDepth = kReaderColumns;

/// Multiply-adds that repay handing work to another thread: a few microseconds' worth.
inline constexpr int64_t kGemmGrain = int64_t{1} << 18;

/// How many of `threads` that many multiply-adds keep busy.
inline int threads_for(double work, int threads = thread_count()) {
  return static_cast<int>(std::clamp<double>(work / (2 * kGemmGrain), 1, threads));
}

/// Runs `body(i)` for each i in [0, count), on the pool unless one thread is to do it all.
template <class Body>
void share(int threads, int64_t count, const Body& body) {
  if (threads > 1 && count > 1) return parallel_tasks(count, body);
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) between_tasks();
    body(i);
  }
}

/// The part of the output that one task computes.
struct Tiling {
  int64_t rows, columns;
};

/// The tiling of an m by n output that `threads` finish soonest, in the given multiples.
Tiling choose_tiling(int64_t m, int64_t n, int64_t row_multiple, int64_t column_multiple,
                     int threads);

}  // namespace brazen::cpu
