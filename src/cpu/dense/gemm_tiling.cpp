#include "cpu/dense/gemm_tiling.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

namespace brazen::cpu {
namespace {

// Bounds each thread's float32 sums to a few megabytes.
constexpr int64_t kMaxRows = 1056;
// What packing one element of either matrix costs, in multiply-adds.
constexpr int64_t kPackingCost = 24;

/// The widest packed block that leaves half of the second-level cache to everything else.
int64_t max_columns() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t columns = sysconf(_SC_LEVEL2_CACHE_SIZE) >= (1 << 20) ? 512 : 256;
  return columns;
#else
  return 256;
#endif
}

}  // namespace

Tiling choose_tiling(int64_t m, int64_t n, int64_t row_multiple, int64_t column_multiple,
                     int threads) {
  const int64_t fewest_down = ceil_div(m, kMaxRows);
  const int64_t fewest_across = ceil_div(n, max_columns());
  const auto cut = [&](int64_t down, int64_t across) {
    return Tiling{round_up(ceil_div(m, down), row_multiple),
                  round_up(ceil_div(n, across), column_multiple)};
  };
  Tiling best = cut(fewest_down, fewest_across);
  if (threads == 1) return best;

  int64_t best_time = std::numeric_limits<int64_t>::max();
  // A finer cut pays only by evening out the threads' shares, so small steps matter most.
  for (int64_t down = 0; down <= 2 * threads; down += 1 + down / 4) {
    for (int64_t across = 0; across <= 2 * threads; across += 1 + across / 4) {
      const Tiling tiling = cut(fewest_down + down, fewest_across + across);
      const int64_t tasks = ceil_div(m, tiling.rows) * ceil_div(n, tiling.columns);
      const int64_t each =
          tiling.rows * tiling.columns + kPackingCost * (tiling.rows + tiling.columns);
      // Threads never run evenly, which on average leaves a quarter of a task to wait for.
      const int64_t time = (4 * ceil_div(tasks, threads) + 1) * each;
      if (time < best_time) {
        best_time = time;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace brazen::cpu
