#pragma once

// The parts of the interleaved gemv that the rowwise one uses too.

#include "brazen/small_vector.h"
#include "cpu/simd/quant/dot.h"

namespace brazen::cpu::BRAZEN_LEVEL {

/// Sums whole rows for each of a job's tokens, but for their outliers.
using SumRows = void (*)(RowGroup& rows, const std::byte* packed, int64_t tokens, F32* totals);
SumRows sum_rows_for(const MatmulJob& job);

/// What follows those sums.
class GemvEnding {
 public:
  explicit GemvEnding(const MatmulJob& job);

  /// Adds the outliers' terms to the totals, and runs the epilogue. The rows have just been read.
  void run(RowGroup& rows, F32* totals) const;

 private:
  struct TokenOutlier {
    Outlier outlier;
    int64_t token;
  };

  void add_outliers(RowGroup& rows, F32* totals) const;

  const MatmulJob& job_;
  SmallVector<TokenOutlier, 64> outliers_;  ///< Of all the tokens, in the order of the columns.
  SmallVector<int64_t, 24> tokens_;         ///< Those that have any.
};

}  // namespace brazen::cpu::BRAZEN_LEVEL
