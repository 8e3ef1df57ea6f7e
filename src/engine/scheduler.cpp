#include "engine/scheduler.h"

#include <algorithm>

namespace brazen::engine {
namespace {

/// A token that is scored has a row of float32 logits, so it counts as several against the budget.
constexpr int64_t kScoredWeight = 4;
/// A recurrent state cannot take back a part of a draft, so the tokens since the last whole one go
/// through the model again. Past this many, a step without drafts catches up.
constexpr int64_t kMostRepeated = 8;
/// A prompt that needs more steps than this takes turns with those that came after it.
constexpr int64_t kLongPromptSteps = 4;

int64_t pending(const Sequence& sequence) { return sequence.goal() - sequence.computed; }
bool is_scoring(const Sequence& sequence) { return sequence.next_scored < sequence.prompt_length; }

Chunk chunk_up_to(const SequencePointer& pointer, int64_t end) {
  Sequence& sequence = *pointer;
  Chunk chunk{pointer, sequence.computed};
  chunk.tokens.assign(sequence.tokens.begin() + chunk.start,
                      sequence.tokens.begin() + std::min(end, sequence.known()));
  if (end > sequence.known()) chunk.tokens.push_back(-1 - sequence.unread_row);
  chunk.scored =
      std::max<int64_t>(std::min(end + 1, sequence.prompt_length) - sequence.next_scored, 0);
  sequence.next_scored += chunk.scored;
  chunk.rows = chunk.scored + (end == sequence.length() ? 1 : 0);
  return chunk;
}

}  // namespace

Scheduler::Scheduler(const Settings& settings, const std::vector<Runner*>& runners)
    : settings_(settings),
      is_paged_(runners[0]->is_paged()),
      has_draft_model_(runners.size() > 1),
      pages_(settings, runners) {}

void Scheduler::add(SequencePointer sequence) {
  observe(*sequence);
  waiting_.push_back(std::move(sequence));
}

void Scheduler::observe(Sequence& sequence) const {
  if (ever_drafts(sequence)) sequence.lookup.observe(sequence.tokens);
}

SequencePointer Scheduler::find(int64_t id) const {
  if (const auto at = std::ranges::find(running_, id, &Sequence::id); at != running_.end())
    return *at;
  const auto at = std::ranges::find(waiting_, id, &Sequence::id);
  return at == waiting_.end() ? nullptr : *at;
}

void Scheduler::remove(const SequencePointer& sequence) {
  sequence->is_finished = true;
  pages_.release(*sequence);
  if (std::erase(running_, sequence) == 0) std::erase(waiting_, sequence);
}

bool Scheduler::retry(const SequencePointer& sequence, int64_t position) {
  if (!is_paged_ || sequence->is_private) return false;
  if (!sequence->pages.empty()) pages_.discard(sequence->pages[0]);
  remove(sequence);
  // A step that is under way still refers to the old one.
  const auto again = std::make_shared<Sequence>(*sequence);
  again->is_finished = false;
  again->is_private = true;
  again->unread = 0;
  again->next_scored = std::min(again->next_scored, position);
  waiting_.push_front(again);
  return true;
}

void Scheduler::reserve_or_preempt() {
  for (size_t i = 0; i < running_.size();) {
    if (pages_.reserve(*running_[i], running_[i]->goal())) {
      ++i;
      continue;
    }
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    pages_.release(*waiting_.front());
    ++preemptions_;
  }
}

bool Scheduler::shares_prefix_being_computed(const Sequence& sequence, int64_t matched) const {
  const int64_t length = (matched + 1) * settings_.page_size;
  const auto is_computing_it = [&](const SequencePointer& other) {
    return other->computed < length && length <= std::min(other->goal(), other->known()) &&
           other->request.adapter == sequence.request.adapter &&
           std::equal(other->tokens.begin(), other->tokens.begin() + length,
                      sequence.tokens.begin());
  };
  return length < sequence.known() && std::ranges::any_of(running_, is_computing_it);
}

bool Scheduler::start(Sequence& sequence) {
  std::vector<int32_t> path;
  if (is_paged_ && !sequence.is_private) {
    // The last token goes through the model in any case, for its logits.
    path = pages_.match(sequence,
                        (is_scoring(sequence) ? sequence.next_scored : sequence.known()) - 1);
    if (!is_scoring(sequence) && shares_prefix_being_computed(sequence, std::ssize(path))) {
      return false;
    }
  }
  // Each sequence that is running should find its next page, or this one would soon be preempted.
  if (!pages_.start(sequence, std::move(path), std::ssize(running_))) return false;
  if (sequence.cached_tokens < 0) {
    cached_tokens_ += sequence.cached_tokens = std::min(sequence.computed, sequence.prompt_length);
    prompt_tokens_ += sequence.prompt_length;
  }
  return true;
}

bool Scheduler::is_long(const Sequence& sequence) const {
  return pending(sequence) > kLongPromptSteps * settings_.step_tokens;
}

void Scheduler::admit() {
  // A sequence starts only when its turn has come, since the prefix cache may have more by then.
  int64_t backlog = 0;
  bool has_long = false;
  const auto count = [&](const Sequence& sequence) {
    if (is_long(sequence) && !std::exchange(has_long, true)) return;
    backlog += has_single_token(sequence) ? 0 : std::max<int64_t>(pending(sequence), 0);
  };
  for (const SequencePointer& sequence : running_) count(*sequence);
  while (!waiting_.empty() && std::ssize(running_) < settings_.max_sequences &&
         backlog < (pages_.is_recurrent() ? 1 : settings_.step_tokens) &&
         waiting_.front()->unread == 0) {
    const SequencePointer next = waiting_.front();
    if (start(*next)) {
      waiting_.pop_front();
      running_.push_back(next);
      count(*next);
    } else if (running_.empty()) {
      remove(next);
      starved_.push_back(next);
    } else {
      return;
    }
  }
}

int Scheduler::group_of(const Sequence& sequence) const {
  return sequence.request.adapter <= settings_.mixed_adapters ? 0 : sequence.request.adapter;
}

int Scheduler::next_group() const {
  // They take turns: the lowest after the last, or else the lowest.
  std::pair best{true, INT32_MAX};
  for (const SequencePointer& sequence : running_) {
    const int group = group_of(*sequence);
    if (pending(*sequence) > 0) best = std::min(best, {group <= last_group_, group});
  }
  return best.second;
}

bool Scheduler::has_single_token(const Sequence& sequence) const {
  // A sequence's first step has no states to join a batch with.
  return pending(sequence) == 1 && (sequence.computed > 0 || !pages_.is_recurrent());
}

void Scheduler::add_single_tokens(Chunks& chunks, int group) const {
  for (const SequencePointer& sequence : running_) {
    if (group_of(*sequence) == group && has_single_token(*sequence)) {
      chunks.push_back(chunk_up_to(sequence, sequence->goal()));
    }
  }
}

int64_t Scheduler::last_boundary(const Sequence& sequence) const {
  return (sequence.prompt_length - 1) / settings_.page_size * settings_.page_size;
}

int64_t Scheduler::recurrent_chunk_end(const Sequence& sequence, int64_t end) const {
  // Such a chunk cannot be padded. Whole pages, and then the rest, keep its lengths few.
  const int64_t page_size = settings_.page_size;
  if (end - sequence.computed > page_size) end = end / page_size * page_size;
  for (const int64_t snapshot : {sequence.branch, last_boundary(sequence)}) {
    if (snapshot > sequence.computed) end = std::min(end, snapshot);
  }
  return end;
}

void Scheduler::add_prompts(Chunks& chunks, int group) {
  std::vector<SequencePointer> prompts;
  std::ranges::copy_if(running_, std::back_inserter(prompts), [&](const SequencePointer& each) {
    return group_of(*each) == group && pending(*each) > 0 && !has_single_token(*each);
  });
  if (prompts.size() > 1 && is_long(*prompts[0])) {
    long_prompt_went_first_ = !long_prompt_went_first_;
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile the one for ranges.
    if (!long_prompt_went_first_) std::rotate(prompts.begin(), prompts.begin() + 1, prompts.end());
  }
  int64_t budget = std::max(settings_.step_tokens - std::ssize(chunks), settings_.step_tokens / 2);
  for (const SequencePointer& sequence : prompts) {
    const int64_t weight = is_scoring(*sequence) ? kScoredWeight : 1;
    if (budget < weight) return;
    int64_t end = std::min(sequence->goal(), sequence->computed + budget / weight);
    if (pages_.is_recurrent()) end = recurrent_chunk_end(*sequence, end);
    budget -= (end - sequence->computed) * weight;
    chunks.push_back(chunk_up_to(sequence, end));
    if (pages_.is_recurrent()) return;
  }
}

DraftCosts Scheduler::lookup_costs() const {
  return {.step = 1 + settings_.ridge / static_cast<double>(running_.size()), .each_draft = 1};
}

bool Scheduler::ever_drafts(const Sequence& sequence) const {
  return is_paged_ && settings_.ridge > 0 && !sequence.request.constraint;
}

bool Scheduler::may_draft(const Sequence& sequence) const {
  return ever_drafts(sequence) && sequence.length() > sequence.prompt_length &&
         (!pages_.is_recurrent() || running_.size() == 1);
}

void Scheduler::add_drafts(Chunk& chunk) {
  Sequence& sequence = *chunk.sequence;
  if (!may_draft(sequence) || chunk.end() != sequence.known() || sequence.unread > 0 ||
      std::ssize(chunk.tokens) > kMostRepeated) {
    return;
  }
  DraftCosts costs = lookup_costs();
  int64_t count = sequence.lookup.count(costs);
  if (has_draft_model_) {
    costs.each_draft += settings_.draft_cost * costs.step;
    const int64_t by_model = sequence.draft_rate.count(costs);
    chunk.asks_draft_model = by_model > count;
    count = std::max(count, by_model);
  }
  count = std::min(count, sequence.room() - 1);
  pages_.reserve(sequence, chunk.end() + count);
  chunk.drafts = std::min(count, pages_.reserved(sequence) - chunk.end());
  chunk.rows += chunk.drafts;
  chunk.asks_draft_model &= chunk.drafts > 0;
  const Tokens drafts = chunk.asks_draft_model
                            ? Tokens(chunk.drafts)
                            : sequence.lookup.draft(sequence.tokens, chunk.drafts);
  chunk.tokens.insert(chunk.tokens.end(), drafts.begin(), drafts.end());
}

Chunks Scheduler::plan() {
  reserve_or_preempt();
  admit();
  const int group = last_group_ = next_group();
  Chunks chunks;
  // With recurrent states, a prompt and single tokens cannot share a step, so they take turns.
  if (pages_.is_recurrent() && !std::exchange(last_was_prompt_[group], false)) {
    add_prompts(chunks, group);
    last_was_prompt_[group] = !chunks.empty();
  }
  if (chunks.empty()) {
    add_single_tokens(chunks, group);
    if (!pages_.is_recurrent() || chunks.empty()) add_prompts(chunks, group);
  }
  for (Chunk& chunk : chunks) add_drafts(chunk);
  return chunks;
}

bool Scheduler::can_run_ahead() const {
  return is_paged_ && !has_draft_model_ && std::ranges::none_of(running_, [&](const auto& each) {
           return each->unread > 0 &&
                  (each->request.constraint || each->has_penalties() ||
                   (may_draft(*each) && each->lookup.count(lookup_costs()) > 0));
         });
}

void Scheduler::advance(Sequence& sequence, int64_t count) {
  sequence.computed = count;
  if (!is_paged_) return;
  const int64_t by_draft_model = has_draft_model_ ? sequence.draft_computed : count;
  pages_.settle(sequence, std::min({count, sequence.known(), by_draft_model}));
  if (pages_.is_recurrent() && (count == sequence.branch || count == last_boundary(sequence)) &&
      count > 0 && count == sequence.shared_pages * settings_.page_size &&
      count == by_draft_model) {
    pages_.take_snapshot(sequence);
  }
}

void Scheduler::add_statistics(std::map<std::string, int64_t>& statistics) const {
  statistics.insert({{"running", std::ssize(running_)},
                     {"waiting", std::ssize(waiting_)},
                     {"prompt_tokens", prompt_tokens_},
                     {"cached_tokens", cached_tokens_},
                     {"preemptions", preemptions_}});
  pages_.add_statistics(statistics);
}

}  // namespace brazen::engine
