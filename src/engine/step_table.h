#pragma once

// All that tells one step from another of the same bucket, as one array: so a step is one upload.

#include "engine/sequence.h"

namespace brazen::engine {

/// Rounds up to a number with at most that many significant bits.
int64_t bucket(int64_t count, int bits);

/// All that a step's graph depends on, but for the pools' sizes.
struct StepShape {
  int64_t adapter;
  int64_t tokens, sequences, pages;
  int64_t rows;  ///< 0 if the logits of no tokens are wanted, or of all in order.
  int64_t has_logits, has_window;
  int64_t is_line;  ///< The model is given (1, tokens), and not (tokens, 1).
  int64_t expanded_pages;
};

struct StepParts {
  Step step;
  array rows;
};

/// The parts of a table, as views.
StepParts split_table(const StepShape& shape, const array& table);

class StepTable {
 public:
  /// Chunk i starts at `firsts[i]`, among `tokens` of which the others are padding.
  StepTable(const Chunks& chunks, const std::vector<int64_t>& firsts, int64_t tokens, bool is_line,
            int64_t expanded_pages, const Settings& settings);

  const StepShape& shape() const { return shape_; }
  int64_t wanted_rows() const { return wanted_rows_; }
  /// With the negative tokens looked up in `sampled`, on the device.
  array to_array(const OptionalArray& sampled) const;

 private:
  StepShape shape_;
  int64_t wanted_rows_;
  std::vector<int32_t> words_;
};

}  // namespace brazen::engine
