#pragma once

// Picks a token for each row of a step, on the device, with that row's own settings.
//
// A draw is the largest of the logits plus Gumbel noise, and the noise is a function of the seed
// and the position. So an answer does not depend on how it was batched, preempted or drafted: a
// draft is accepted if it is the very token that is drawn, which keeps the distribution exactly.

#include "engine/sequence.h"

namespace brazen::engine {

/// Stands for a token whose logits held NaN or +inf, or were all -inf.
inline constexpr int32_t kNotFinite = -1;

class Samples {
 public:
  /// Starts the evaluation. `masks` has, for each chunk, the bits of the tokens that its last row
  /// may give, or nothing. With `is_draft`, rows are neither scored nor penalised.
  Samples(const array& logits, const Chunks& chunks,
          const std::vector<std::vector<uint32_t>>& masks, bool is_draft = false);

  /// int32, one for each row. For a row that scores the prompt, it is the prompt's token.
  const array& tokens() const { return tokens_; }
  /// Waits for them, and for the scores.
  Tokens read();
  /// After `read`, that of a row whose request wants it, with `count` of the likeliest.
  Score score(int64_t row, int32_t token, int count) const;

 private:
  array tokens_;
  std::vector<int32_t> scored_rows_;
  Arrays scores_;  ///< The tokens' own; then the likeliest tokens and theirs, if any are wanted.
  std::vector<float> logprobs_, top_logprobs_;
  Tokens top_tokens_;
};

}  // namespace brazen::engine
