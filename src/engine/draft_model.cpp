#include "engine/draft_model.h"

#include <algorithm>

#include "engine/sampler.h"

namespace brazen::engine {
namespace {

/// While it is not asked, the draft model takes in an answer this many tokens at a time.
constexpr int64_t kMostBehind = 32;

void draft(Runner& runner, std::span<Chunk> chunks) {
  Chunks step;
  std::vector<Chunk*> asking;
  for (Chunk& chunk : chunks) {
    Sequence& sequence = *chunk.sequence;
    const int64_t start = sequence.draft_computed, end = chunk.end() - chunk.drafts;
    if (end - start < (chunk.asks_draft_model || end <= sequence.prompt_length ? 1 : kMostBehind))
      continue;
    step.push_back({.sequence = chunk.sequence,
                    .start = start,
                    .tokens = {sequence.tokens.begin() + start, sequence.tokens.begin() + end},
                    .rows = chunk.asks_draft_model ? 1 : 0});
    sequence.draft_computed = end;
    if (chunk.asks_draft_model) asking.push_back(&chunk);
  }
  if (step.empty()) return;

  // Each step takes its tokens from the last on the device, so nothing is waited for until the end.
  std::vector<std::pair<Samples, std::vector<Chunk*>>> rounds;
  rounds.emplace_back(Samples(runner.run(step, std::nullopt), step, {}, true), asking);
  const int64_t id = step[0].sequence->id;
  const Arrays state = runner.is_recurrent() ? runner.state(id) : Arrays{};
  for (int64_t made = 1;; ++made) {
    step.clear();
    asking.clear();
    for (int32_t row = 0; Chunk* chunk : rounds.back().second) {
      if (chunk->drafts > made) {
        step.push_back({chunk->sequence, chunk->sequence->known() + made - 1, {-1 - row}, 1});
        asking.push_back(chunk);
      }
      ++row;
    }
    if (step.empty()) break;
    rounds.emplace_back(Samples(runner.run(step, rounds.back().first.tokens()), step, {}, true),
                        asking);
  }
  if (runner.is_recurrent()) runner.set_state(id, state);

  for (int64_t made = 0; made < std::ssize(rounds); ++made) {
    auto& [samples, askers] = rounds[made];
    const Tokens tokens = samples.read();
    for (size_t row = 0; row < askers.size(); ++row) {
      askers[row]->tokens.end()[made - askers[row]->drafts] = std::max(tokens[row], 0);
    }
  }
}

}  // namespace

void run_draft_model(Runner& runner, Chunks& chunks) {
  if (!runner.is_recurrent()) return draft(runner, chunks);
  for (Chunk& chunk : chunks) draft(runner, {&chunk, 1});
}

}  // namespace brazen::engine
