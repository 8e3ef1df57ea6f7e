// The loop: plans a step, starts it, and reads the one before.

#include "brazen/engine.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "core/memory/out_of_memory.h"
#include "engine/draft_model.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"

namespace brazen::engine {
namespace {

/// A step that is under way.
struct Flight {
  Chunks chunks;
  Samples samples;
  Arrays state;  ///< A recurrent model's, from before drafts that it may have to take back.
};

std::vector<Runner*> present(const std::unique_ptr<Runner>& model,
                             const std::unique_ptr<Runner>& draft_model) {
  return draft_model ? std::vector{model.get(), draft_model.get()} : std::vector{model.get()};
}

void check(const Request& request, int64_t vocabulary) {
  if (request.prompt.empty()) fail("Engine", "The prompt is empty.");
  const auto check_token = [&](int32_t token) {
    if (token < 0 || token >= vocabulary) {
      fail("Engine", "There is no token ", token, " in a vocabulary of ", vocabulary, ".");
    }
  };
  std::ranges::for_each(request.prompt, check_token);
  std::ranges::for_each(request.answer, check_token);
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token);
  if (request.first_scored > 0 && request.logprobs < 0) {
    fail("Engine", "A prompt cannot be scored without logprobs.");
  }
}

}  // namespace

class Engine::Loop {
 public:
  Loop(const Settings& settings, std::unique_ptr<Runner> model, std::unique_ptr<Runner> draft_model)
      : vocabulary_(settings.vocabulary),
        model_(std::move(model)),
        draft_model_(std::move(draft_model)),
        scheduler_(settings, present(model_, draft_model_)) {}

  void add(int64_t id, Request request) {
    check(request, vocabulary_);
    auto sequence = std::make_shared<Sequence>(id, std::move(request));
    if (is_complete(*sequence, sequence->next_scored)) {
      outputs_.push_back({.id = id, .finish = Finish::length});
    } else {
      scheduler_.add(std::move(sequence));
    }
  }

  void cancel(int64_t id) {
    if (const SequencePointer sequence = scheduler_.find(id)) scheduler_.remove(sequence);
    std::erase_if(outputs_, [&](const Output& output) { return output.id == id; });
  }

  bool is_idle() const { return scheduler_.is_empty() && flights_.empty() && outputs_.empty(); }

  std::vector<Output> step() {
    if (flights_.empty()) launch();
    if (!flights_.empty()) {
      const auto has_drafts = [](const Chunk& chunk) { return chunk.drafts > 0; };
      if (scheduler_.can_run_ahead() && std::ranges::none_of(flights_[0].chunks, has_drafts))
        launch();
      read(flights_.front());
      flights_.pop_front();
      // The device then works while the caller hands the outputs on.
      if (flights_.empty() && model_->is_paged()) launch();
    }
    return std::exchange(outputs_, {});
  }

  std::map<std::string, int64_t> statistics() const {
    std::map<std::string, int64_t> all{{"steps", steps_},
                                       {"generated_tokens", generated_},
                                       {"drafted_tokens", drafted_},
                                       {"accepted_tokens", accepted_}};
    scheduler_.add_statistics(all);
    return all;
  }

 private:
  static bool is_complete(const Sequence& sequence, int64_t scored) {
    return scored >= sequence.prompt_length &&
           sequence.known() - sequence.prompt_length >= sequence.request.max_tokens;
  }

  /// Drops the chunks of sequences whose constraint fails.
  std::vector<std::vector<uint32_t>> ask_constraints(Chunks& chunks) {
    std::vector<std::vector<uint32_t>> masks;
    for (const Chunk& chunk : chunks) {
      Sequence& sequence = *chunk.sequence;
      std::vector<uint32_t> mask;
      if (sequence.request.constraint && chunk.rows > chunk.scored) {
        const auto unseen = sequence.tokens.begin() + sequence.constrained;
        mask = sequence.request.constraint({unseen, sequence.tokens.end()});
        sequence.constrained = sequence.known();
        if (mask.empty()) {
          outputs_.push_back({.id = sequence.id, .finish = Finish::refused});
          scheduler_.remove(chunk.sequence);
          continue;
        }
      }
      masks.push_back(std::move(mask));
    }
    std::erase_if(chunks, [](const Chunk& chunk) { return chunk.sequence->is_finished; });
    return masks;
  }

  void launch() {
    Chunks chunks = scheduler_.plan();
    for (const SequencePointer& sequence : scheduler_.take_starved()) {
      outputs_.push_back({.id = sequence->id, .finish = Finish::out_of_memory});
    }
    const auto masks = ask_constraints(chunks);
    if (chunks.empty()) return;
    if (draft_model_) run_draft_model(*draft_model_, chunks);
    const bool may_take_back = model_->is_recurrent() && chunks[0].drafts > 0;
    Arrays state = may_take_back ? model_->state(chunks[0].sequence->id) : Arrays{};
    const OptionalArray sampled =
        flights_.empty() ? std::nullopt : OptionalArray(flights_.back().samples.tokens());
    Samples samples(model_->run(chunks, sampled), chunks, masks);
    int64_t rows = 0;
    for (const Chunk& chunk : chunks) {
      Sequence& sequence = *chunk.sequence;
      rows += chunk.rows;
      if (chunk.drafts > 0) continue;
      scheduler_.advance(sequence, chunk.end());
      if (chunk.rows > chunk.scored) {
        ++sequence.unread;
        sequence.unread_row = static_cast<int32_t>(rows - 1);
      }
    }
    flights_.push_back({std::move(chunks), std::move(samples), std::move(state)});
    ++steps_;
  }

  void read(Flight& flight) {
    const Tokens tokens = flight.samples.read();
    int64_t first_row = 0;
    for (const Chunk& chunk : flight.chunks) {
      if (chunk.rows > 0 && !chunk.sequence->is_finished) {
        outputs_.push_back(accept(flight, chunk, tokens, first_row));
        if (outputs_.back().finish != Finish::none) scheduler_.remove(chunk.sequence);
      }
      first_row += chunk.rows;
    }
  }

  /// Adds a chunk's tokens to its sequence, up to the first that is not the one that was drafted.
  Output accept(const Flight& flight, const Chunk& chunk, const Tokens& tokens, int64_t first_row) {
    Sequence& sequence = *chunk.sequence;
    const Request& request = sequence.request;
    Output output{.id = sequence.id, .cached_tokens = sequence.cached_tokens};
    int64_t accepted = 0;
    for (int64_t row = 0; row < chunk.rows && output.finish == Finish::none; ++row) {
      const int32_t token = tokens[first_row + row];
      if (token == kNotFinite) {
        if (!scheduler_.retry(chunk.sequence, chunk.predicted_by(row))) {
          output.finish = Finish::not_finite;
        }
        return output;
      }
      if (request.logprobs >= 0) {
        (row < chunk.scored ? output.prompt_scores : output.scores)
            .push_back(flight.samples.score(first_row + row, token, request.logprobs));
      }
      if (row >= chunk.scored) {
        output.tokens.push_back(token);
        sequence.tokens.push_back(token);
        scheduler_.observe(sequence);
        if (std::ranges::count(request.stop_tokens, token) > 0) output.finish = Finish::stop;
      }
      if (output.finish == Finish::none && is_complete(sequence, chunk.predicted_by(row) + 1)) {
        output.finish = Finish::length;
      }
      if (row < chunk.drafts && token != chunk.tokens.end()[row - chunk.drafts]) break;
      accepted += row < chunk.drafts ? 1 : 0;
    }
    generated_ += std::ssize(output.tokens);

    int64_t computed = sequence.computed;
    if (chunk.drafts == 0) {
      sequence.unread -= std::ssize(output.tokens);
    } else {
      drafted_ += chunk.drafts;
      accepted_ += accepted;
      if (chunk.asks_draft_model) sequence.draft_rate.observe(chunk.drafts, accepted);
      computed = chunk.end() - chunk.drafts + accepted;
      if (model_->is_recurrent() && accepted < chunk.drafts) {
        model_->set_state(sequence.id, flight.state);
        computed = chunk.start;
      }
    }
    scheduler_.advance(sequence, computed);
    return output;
  }

  const int64_t vocabulary_;
  const std::unique_ptr<Runner> model_, draft_model_;
  Scheduler scheduler_;
  std::deque<Flight> flights_;
  std::vector<Output> outputs_;
  int64_t steps_ = 0, generated_ = 0, drafted_ = 0, accepted_ = 0;
};

Engine::Engine(const Settings& settings, std::variant<PagedModel, EagerModel> model,
               std::optional<PagedModel> draft_model) {
  if (std::min({settings.vocabulary, settings.max_sequences, settings.page_size,
                settings.pages.limit, int64_t{settings.bucket_bits}}) < 1 ||
      settings.step_tokens < settings.page_size) {
    fail("Engine", "Each size must be positive, and a step must hold a page of tokens.");
  }
  if (draft_model && std::holds_alternative<EagerModel>(model)) {
    fail("Engine", "A model that keeps its own caches cannot have a draft model.");
  }
  loop_ = std::make_unique<Loop>(
      settings,
      std::visit([&](auto& given) { return make_runner(settings, std::move(given)); }, model),
      draft_model ? make_runner(settings, std::move(*draft_model)) : nullptr);
}

Engine::~Engine() = default;
void Engine::add(int64_t id, Request request) { loop_->add(id, std::move(request)); }
void Engine::cancel(int64_t id) { loop_->cancel(id); }
bool Engine::is_idle() const { return loop_->is_idle(); }
std::vector<Output> Engine::step() {
  try {
    return loop_->step();
  } catch (const OutOfMemory&) {
    throw std::bad_alloc();
  }
}
std::map<std::string, int64_t> Engine::statistics() const { return loop_->statistics(); }

}  // namespace brazen::engine
