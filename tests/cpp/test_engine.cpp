// The engine on a toy model, for the sanitizers and for C++ callers. tests/engine has real models.

#include <gtest/gtest.h>

#include <random>

#include "brazen/brazen.h"

namespace brazen::engine {
namespace {

constexpr int64_t kVocabulary = 12, kWidth = 16, kPage = 16, kWindow = 5;

/// One full and one sliding head on the tokens' embeddings, and perhaps their running sum.
struct Toy {
  bool is_recurrent;
  array table = random::normal({kVocabulary, kWidth}, float32, {}, {}, random::key(1));
  array output = random::normal({kWidth, kVocabulary}, float32, {}, {}, random::key(2));

  Arrays operator()(const Step& step) const {
    const array x = take(table, step.ids, 0), rows = reshape(x, {-1, 1, kWidth});
    const array full = fast::write_pages(step.pools[0], rows, step.slots);
    const array sliding = fast::write_pages(step.pools[1], rows, step.window_slots);
    const array seen =
        fast::paged_attention(rows, {full}, {full}, step.sequences, step.pages, 0.1F) +
        fast::paged_attention(rows, {sliding}, {sliding}, step.sequences, step.window_pages, 0.1F,
                              kWindow);
    const array hidden = reshape(seen, x.shape());
    if (!is_recurrent) return {matmul(hidden, output), full, sliding};
    const array sums = step.states.empty() ? cumsum(x, 1) : cumsum(x, 1) + step.states[0];
    return {matmul(hidden + sin(sums), output), full, sliding,
            slice_axis(sums, 1, sums.shape(1) - 1, sums.shape(1))};
  }

  PagedModel model() const {
    const array page = zeros({1, 1, kPage, kWidth});
    return {*this, {page, page}, {false, true}, Arrays(is_recurrent, zeros({1, 1, kWidth}))};
  }

  /// The logits after all of `tokens`, with no cache.
  array last_logits(const Tokens& tokens) const {
    const int64_t length = std::ssize(tokens);
    const array x = take(table, array(tokens, {1, 1, length}), 0);
    const array last = slice_axis(x, 2, length - 1, length);
    const array hidden = fast::scaled_dot_product_attention(last, x, x, 0.1F) +
                         fast::scaled_dot_product_attention(last, x, x, 0.1F, kWindow);
    return flatten(matmul(is_recurrent ? hidden + sin(sum(x, 2, true)) : hidden, output));
  }
};

class ToyEngine : public testing::TestWithParam<std::tuple<bool, bool>> {};

TEST_P(ToyEngine, GivesEachOfACrowdItsOwnTokens) {
  const auto [is_recurrent, has_draft_model] = GetParam();
  const Toy toy{is_recurrent};
  const Settings settings{.vocabulary = kVocabulary,
                          .max_sequences = 3,
                          .step_tokens = kPage,
                          .page_size = kPage,
                          .window = kWindow,
                          .pages = {1, 6, 6},
                          .window_pages = {1, 9, 9},
                          .max_snapshots = 2,
                          .bucket_bits = 2,
                          .ridge = 20};
  Engine engine(settings, toy.model(),
                has_draft_model ? std::optional(Toy{!is_recurrent}.model()) : std::nullopt);
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  Tokens text(40);
  for (int32_t& token : text) token = static_cast<int32_t>(generator() % kVocabulary);
  constexpr int64_t kAnswer = 40, kCancelled = 1;
  std::vector<Tokens> sequences;
  for (const int length : {40, 20, 1, 14, 35, 15}) {
    sequences.emplace_back(text.begin(), text.begin() + length);
    engine.add(std::ssize(sequences) - 1, {.prompt = sequences.back(), .max_tokens = kAnswer});
  }

  int finished = 0;
  while (!engine.is_idle()) {
    for (const Output& output : engine.step()) {
      for (const int32_t token : output.tokens) {
        const auto logits = toy.last_logits(sequences[output.id]).to_vector<float>();
        ASSERT_NEAR(logits[token], std::ranges::max(logits), 1e-3);
        sequences[output.id].push_back(token);
      }
      if (output.id == kCancelled) engine.cancel(kCancelled);
      finished += output.finish == Finish::length ? 1 : 0;
    }
  }
  EXPECT_EQ(finished, 5);
  const auto counts = engine.statistics();
  EXPECT_EQ(counts.at("pages_in_use"), 0);
  for (const char* name : {"preemptions", "cached_tokens", "drafted_tokens"}) {
    EXPECT_GT(counts.at(name), 0) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(EveryKind, ToyEngine, testing::Combine(testing::Bool(), testing::Bool()));

TEST(Engine, RefusesATokenThatTheModelLacks) {
  Engine engine({.vocabulary = kVocabulary, .pages = {1, 1, 1}}, EagerModel{});
  EXPECT_THROW(engine.add(0, {.prompt = {kVocabulary}, .max_tokens = 1}), std::invalid_argument);
  EXPECT_TRUE(engine.is_idle());
}

}  // namespace
}  // namespace brazen::engine
