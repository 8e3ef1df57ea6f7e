#include "engine/sampler.h"

#include <algorithm>

#include "brazen/brazen.h"
#include "core/layout.h"
#include "core/threefry.h"

namespace brazen::engine {
namespace {

/// Below this, dividing by the temperature could overflow, and the draw is greedy anyway.
constexpr float kLeastTemperature = 1e-20F;

struct Row {
  const Chunk& chunk;
  int64_t position;  ///< Of the token that it predicts.
  bool is_prompt;

  const Sequence& sequence() const { return *chunk.sequence; }
  const Sampling& sampling() const { return sequence().request.sampling; }
  bool is_random() const { return !is_prompt && sampling().temperature >= kLeastTemperature; }
  int32_t token_at(int64_t at) const {
    return at < sequence().known() ? sequence().tokens[at] : chunk.tokens[at - chunk.start];
  }
};
using Rows = std::vector<Row>;

template <class T>
array to_array(const std::vector<T>& values) {
  return array(values, {std::ssize(values)});
}

template <class Value>
array for_each_row(const Rows& rows, const Value& value) {
  std::vector<std::invoke_result_t<Value, const Row&>> values;
  values.reserve(rows.size());
  for (const Row& row : rows) values.push_back(value(row));
  return to_array(values);
}

/// Penalties and biases touch few tokens, so the host lists them.
array penalise(const array& logits, const Rows& rows, bool counts_tokens) {
  struct Change {
    float divisor = 1, addend = 0;
    bool is_in_answer = false;
  };
  std::vector<int64_t> places;
  std::vector<float> divisors, addends;
  for (int64_t r = 0; r < std::ssize(rows); ++r) {
    const Row& row = rows[r];
    if (row.is_prompt) continue;
    const Sampling& sampling = row.sampling();
    std::unordered_map<int32_t, Change> changes;
    if (counts_tokens && row.sequence().has_penalties()) {
      const int64_t answer = row.sequence().prompt_length;
      for (int64_t at = sampling.repetition_penalty == 1 ? answer : 0; at < row.position; ++at) {
        Change& change = changes[row.token_at(at)];
        change.divisor = sampling.repetition_penalty;
        if (at < answer) continue;
        change.addend -= sampling.frequency_penalty;
        if (!std::exchange(change.is_in_answer, true)) change.addend -= sampling.presence_penalty;
      }
    }
    for (const auto& [token, bias] : sampling.logit_bias) changes[token].addend += bias;
    for (const auto& [token, change] : changes) {
      places.push_back(r * logits.shape(1) + token);
      divisors.push_back(change.divisor);
      addends.push_back(change.addend);
    }
  }
  if (places.empty()) return logits;
  const array flat = flatten(logits), indices = to_array(places), divisor = to_array(divisors);
  const array old = take(flat, indices);
  const array changed = where(old > 0, old / divisor, old * divisor) + to_array(addends);
  return reshape(put_along_axis(flat, indices, changed), logits.shape());
}

/// Adds -inf, and does not assign it, so that a NaN still shows.
array constrain(const array& logits, const Chunks& chunks,
                const std::vector<std::vector<uint32_t>>& masks) {
  if (std::ranges::all_of(masks, &std::vector<uint32_t>::empty)) return logits;
  const int64_t rows = logits.shape(0), width = ceil_div(logits.shape(1), 32);
  std::vector<uint32_t> words(rows * width, ~uint32_t{0});
  for (int64_t i = 0, end = 0; i < std::ssize(chunks); ++i) {
    end += chunks[i].rows;
    if (masks[i].empty()) continue;
    uint32_t* row = &words[(end - 1) * width];
    std::fill_n(row, width, 0);
    std::copy_n(masks[i].begin(), std::min(width, std::ssize(masks[i])), row);
  }
  const array bits = right_shift(array(words, {rows, width, 1}), arange(32, uint32));
  const array penalties = where(bitwise_and(bits, array(1U)) != 0, array(0.0F), array(-INFINITY));
  return logits + slice_axis(flatten(penalties, 1), 1, 0, logits.shape(1));
}

array gumbel_noise(const Rows& rows, int64_t vocabulary) {
  std::vector<uint32_t> keys;
  for (const Row& row : rows) {
    const uint64_t seed = row.sampling().seed;
    uint32_t first = static_cast<uint32_t>(row.position), second = 0;
    threefry(static_cast<uint32_t>(seed >> 32), static_cast<uint32_t>(seed), first, second);
    keys.insert(keys.end(), {first, second});
  }
  const auto one_row = [&](const Arrays& key) {
    return Arrays{random::gumbel({vocabulary}, float32, key[0])};
  };
  return vmap(one_row)({array(keys, {std::ssize(rows), 2})})[0];
}

array draw(const array& logits, const array& peaks, const Rows& rows) {
  if (std::ranges::none_of(rows, &Row::is_random)) return argmax(logits, -1);
  const array temperatures = for_each_row(
      rows, [](const Row& row) { return row.is_random() ? row.sampling().temperature : 0.0F; });
  const array column = expand_dims(temperatures, -1), is_random = column > 0;
  array scaled = (logits - expand_dims(peaks, -1)) / where(is_random, column, array(1.0F));
  const auto filters = [](const Row& row) {
    const Sampling& sampling = row.sampling();
    return row.is_random() && (sampling.top_k > 0 || sampling.top_p < 1 || sampling.min_p > 0);
  };
  if (std::ranges::any_of(rows, filters)) {
    scaled = fast::filter_logits(
        scaled, for_each_row(rows, [](const Row& row) { return row.sampling().top_k; }),
        for_each_row(rows, [](const Row& row) { return row.sampling().top_p; }),
        for_each_row(rows, [](const Row& row) { return row.sampling().min_p; }));
  }
  return argmax(where(is_random, scaled + gumbel_noise(rows, logits.shape(1)), scaled), -1);
}

}  // namespace

Samples::Samples(const array& logits, const Chunks& chunks,
                 const std::vector<std::vector<uint32_t>>& masks, bool is_draft)
    : tokens_(0) {
  Rows rows;
  int top = 0;
  for (const Chunk& chunk : chunks) {
    const int logprobs = is_draft ? -1 : chunk.sequence->request.logprobs;
    for (int64_t row = 0; row < chunk.rows; ++row) {
      if (logprobs >= 0) scored_rows_.push_back(static_cast<int32_t>(rows.size()));
      rows.push_back({chunk, chunk.predicted_by(row), row < chunk.scored});
      top = std::max(top, logprobs);
    }
  }
  const array raw = astype(logits, float32);
  const array adjusted = constrain(penalise(raw, rows, !is_draft), chunks, masks);
  const array peaks = max(adjusted, -1);
  tokens_ = astype(draw(adjusted, peaks, rows), int32);
  if (std::ranges::any_of(rows, &Row::is_prompt)) {
    const array given = for_each_row(
        rows, [](const Row& row) { return row.is_prompt ? row.token_at(row.position) : -1; });
    tokens_ = where(given < 0, tokens_, given);
  }
  if (!scored_rows_.empty()) {
    const array which = to_array(scored_rows_), chosen = take(raw, which, 0);
    const array total = logsumexp(chosen, -1, true);
    scores_.push_back(take_along_axis(chosen, expand_dims(take(tokens_, which), -1)) - total);
    if (const int64_t count = std::min<int64_t>(top, raw.shape(1)); count > 0) {
      const array best = slice_axis(argpartition(-chosen, count - 1), 1, 0, count);
      scores_.insert(scores_.end(), {best, take_along_axis(chosen, best) - total});
    }
  }
  tokens_ = where(isfinite(peaks), tokens_, array(kNotFinite));
  Arrays all = scores_;
  all.push_back(tokens_);
  async_eval(all);
}

Tokens Samples::read() {
  Tokens tokens = tokens_.to_vector<int32_t>();
  if (!scores_.empty()) logprobs_ = scores_[0].to_vector<float>();
  if (scores_.size() > 1) {
    top_tokens_ = scores_[1].to_vector<int32_t>();
    top_logprobs_ = scores_[2].to_vector<float>();
  }
  return tokens;
}

Score Samples::score(int64_t row, int32_t token, int count) const {
  const int64_t index = std::ranges::lower_bound(scored_rows_, row) - scored_rows_.begin();
  const auto width = static_cast<int64_t>(top_tokens_.size() / scored_rows_.size());
  Score score{token, logprobs_[index]};
  for (int64_t at = index * width; at < (index + 1) * width; ++at) {
    score.top.emplace_back(top_tokens_[at], top_logprobs_[at]);
  }
  std::ranges::sort(score.top, {},
                    [](const auto& each) { return std::pair(-each.second, each.first); });
  score.top.resize(std::min<int64_t>(count, width));
  return score;
}

}  // namespace brazen::engine
