#pragma once

// A request as it is being served, and the parts of it that steps compute.

#include <memory>

#include "brazen/engine.h"
#include "engine/speculation.h"

namespace brazen::engine {

struct Sequence {
  Sequence(int64_t id, Request given)
      : id(id),
        request(std::move(given)),
        prompt_length(std::ssize(request.prompt)),
        tokens(std::move(request.prompt)),
        next_scored(request.first_scored > 0 ? request.first_scored : prompt_length),
        constrained(prompt_length) {
    tokens.insert(tokens.end(), request.answer.begin(), request.answer.end());
  }

  int64_t known() const { return std::ssize(tokens); }
  /// The length once the steps that are under way have been read.
  int64_t length() const { return known() + unread; }
  /// How many more tokens may be sampled.
  int64_t room() const { return request.max_tokens - (length() - prompt_length); }
  /// How many tokens the model has to take in. The last of all is never one.
  int64_t goal() const { return length() - (room() > 0 ? 0 : 1); }
  bool has_penalties() const {
    const Sampling& sampling = request.sampling;
    return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
           sampling.frequency_penalty != 0;
  }

  const int64_t id;
  Request request;
  const int64_t prompt_length;
  Tokens tokens;
  int64_t next_scored;  ///< The first token of the prompt that still needs its score.
  int64_t constrained;  ///< The tokens before this one are known to the constraint.
  bool is_finished = false;
  bool is_private = false;  ///< It neither reads nor adds to the prefix cache.

  /// Tokens that steps under way have sampled, and the row of the last.
  int64_t unread = 0;
  int32_t unread_row = 0;

  std::vector<int32_t> pages;
  /// Those of the sliding layers, from its page `window_start` on.
  std::vector<int32_t> window_pages;
  int64_t window_start = 0;
  int64_t shared_pages = 0;  ///< The first that many of `pages` are in the prefix tree.
  /// How many tokens the model, and the draft model, have taken in or are taking in.
  int64_t computed = 0, draft_computed = 0;
  int64_t cached_tokens = -1;  ///< Set when it first runs.
  /// Where it leaves the prefix tree, if no recurrent state was kept there.
  int64_t branch = 0;

  Lookup lookup;
  DraftRate draft_rate;
};

/// Successive tokens of one sequence.
struct Chunk {
  int64_t end() const { return start + std::ssize(tokens); }
  /// The position of the token that a row of its logits predicts.
  int64_t predicted_by(int64_t row) const { return end() - rows + row + 1; }

  std::shared_ptr<Sequence> sequence;
  int64_t start;
  /// A negative one, -1 - r, stands for what the step before sampled in its row r.
  Tokens tokens;
  int64_t rows = 0;               ///< The last that many need logits.
  int64_t drafts = 0;             ///< The last that many are guesses.
  bool asks_draft_model = false;  ///< The drafts are still to be filled in.
  /// The first that many rows score the prompt, and the others are sampled.
  int64_t scored = 0;
};

/// The chunks of a step.
using Chunks = std::vector<Chunk>;

}  // namespace brazen::engine
