#pragma once

// Generates tokens for many requests at once, with a paged KV cache, continuous batching, a prefix
// cache and speculative decoding. It knows no text. See docs/engine.md.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "brazen/array.h"

namespace brazen::engine {

using Tokens = std::vector<int32_t>;

/// What a model is given for one step.
struct Step {
  int adapter;  ///< 0 for the model itself, or -1 if the tokens have several.
  /// The tokens' ids: (tokens, 1), or (1, tokens) for the prompt of a model that has `states`,
  /// and for a step with `expanded_pages`.
  array ids;
  array adapters;  ///< Each token's.
  array offsets;   ///< The position of each row's first token.
  /// As `fast::write_pages` and `fast::paged_attention` take them.
  array slots, sequences, pages;
  array window_slots, window_pages;  ///< The same, for the pools of sliding layers.
  Arrays pools;
  Arrays states;  ///< None at the start of a sequence.
  /// If positive, the step is one long chunk, which repays expanding the latents in that many of
  /// the first `pages`. Those hold all of its sequence.
  int64_t expanded_pages = 0;
};

/// A model whose graph depends on nothing but its step's shapes, so that it can be replayed.
struct PagedModel {
  /// Gives the logits of all tokens, then the new pools, and then the new states.
  std::function<Arrays(const Step&)> step;
  /// One page of each pool, shaped (1, heads, page size, width).
  Arrays pools;
  std::vector<bool> is_windowed;  ///< For each pool, whether it is a sliding layer's.
  /// Recurrent states of one sequence, each with a first axis of length 1. They serve as padding.
  Arrays states;
  bool has_latents = false;  ///< Whether it has a use for `Step::expanded_pages`.
};

/// A model that keeps each sequence's cache itself. It has no prefix cache and no speculation.
struct EagerModel {
  /// Gives the (rows, vocabulary) logits of the last `rows` tokens, which may be none.
  std::function<array(int64_t id, int adapter, const Tokens& tokens, int64_t rows)> extend;
  /// Drops a sequence's cache.
  std::function<void(int64_t id)> forget;
};

/// In pages. A pool grows from `first` to `limit`, but not for a prefix cache of more than
/// `cached`.
struct PoolSize {
  int64_t first = 0, limit = 0, cached = 0;
};

struct Settings {
  int64_t vocabulary = 0;
  int64_t max_sequences = 1;
  int64_t step_tokens = 512;  ///< The most in one step, unless there are more sequences.
  int64_t page_size = 64;
  int64_t window = 0;  ///< The longest of the sliding layers' windows, or 0 if there are none.
  PoolSize pages, window_pages;
  int mixed_adapters = 0;     ///< Adapters up to this one share steps. The others take turns.
  int64_t max_snapshots = 0;  ///< Of recurrent states, for the prefix cache.
  int bucket_bits = 5;        ///< A step's size is rounded up to this many significant bits.
  /// A step costs about as much as `ridge` tokens, plus its own. With 0, nothing is drafted.
  double ridge = 0;
  double draft_cost = 0;  ///< Of a step of the draft model, as a share of the model's.
};

/// Applied in this order.
struct Sampling {
  float repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
  std::map<int32_t, float> logit_bias;
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1, min_p = 0;
  uint64_t seed = 0;
};

struct Request {
  Tokens prompt;
  Tokens answer;  ///< What an earlier engine had generated, if the request is resumed.
  int64_t max_tokens = 0;
  Sampling sampling;
  Tokens stop_tokens;
  int logprobs = -1;  ///< From 0, tokens are scored, with that many of the likeliest.
  /// The prompt's tokens are scored from this one on. 0 means none.
  int64_t first_scored = 0;
  int adapter = 0;
  /// Takes the answer's tokens that it has not seen, and gives a bit for each token that may come
  /// next. No words at all end the request as `refused`.
  std::function<std::vector<uint32_t>(const Tokens&)> constraint;
};

struct Score {
  int32_t token;
  float logprob;
  std::vector<std::pair<int32_t, float>> top;
};

enum class Finish : uint8_t { none, stop, length, not_finite, refused, out_of_memory };

/// What a step added to one request.
struct Output {
  int64_t id;
  Tokens tokens;
  std::vector<Score> scores, prompt_scores;
  int64_t cached_tokens = 0;
  Finish finish = Finish::none;
};

/// For one thread at a time. It cannot be used again after `step` has thrown.
class Engine {
 public:
  Engine(const Settings& settings, std::variant<PagedModel, EagerModel> model,
         std::optional<PagedModel> draft_model = std::nullopt);
  ~Engine();

  void add(int64_t id, Request request);
  /// The request gives no more outputs. An id that has finished is passed over.
  void cancel(int64_t id);
  bool is_idle() const;
  /// Waits for the oldest step. The next one is started first, if it can do without that result.
  /// It throws std::bad_alloc if the device's memory runs out.
  std::vector<Output> step();
  std::map<std::string, int64_t> statistics() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace brazen::engine
