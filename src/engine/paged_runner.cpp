// The fast path: the model is traced once for each shape of step, and that graph is replayed.

#include "brazen/creation.h"
#include "brazen/indexing.h"
#include "brazen/shape.h"
#include "core/integers.h"
#include "core/memory/out_of_memory.h"
#include "engine/runner.h"
#include "engine/select_rows.h"
#include "engine/state_slots.h"
#include "engine/step_table.h"
#include "transforms/callable.h"
#include "transforms/staged.h"

namespace brazen::engine {
namespace {

/// Expanding a latent costs what about 170 queries save by not attending to the wider latent.
constexpr int64_t kFewestExpandingPages = 4;
/// Expanded keys and values are temporaries, so they are bounded as a step's others are.
constexpr int64_t kMostExpandedSteps = 8;
/// Each number of pages takes a trace.
constexpr int kExpandedBits = 3;

void move_to_end(Arrays& from, Arrays& to) {
  to.insert(to.end(), std::move_iterator(from.begin()), std::move_iterator(from.end()));
  from.clear();
}

class PagedRunner final : public Runner {
 public:
  PagedRunner(const Settings& settings, PagedModel model)
      : settings_(settings), model_(std::move(model)), states_(model_.states) {
    for (const array& page : model_.pools) pools_.push_back(slice_axis(page, 0, 0, 0));
  }

  array run(const Chunks& chunks, const OptionalArray& sampled) override {
    const int64_t first_id = chunks[0].sequence->id;
    const bool is_line = is_recurrent() && (chunks[0].tokens.size() > 1 || chunks[0].start == 0);
    std::vector<int64_t> firsts;
    int64_t tokens = 0;
    Arrays own_state;
    if (is_recurrent() && !is_line) {
      std::vector<int64_t> ids;
      ids.reserve(chunks.size());
      for (const Chunk& chunk : chunks) ids.push_back(chunk.sequence->id);
      firsts = states_.arrange(ids, bucket(std::ssize(ids), settings_.bucket_bits));
      tokens = states_.width();
    } else {
      for (const Chunk& chunk : chunks) {
        firsts.push_back(std::exchange(tokens, tokens + std::ssize(chunk.tokens)));
      }
      if (is_line) {  // Padding would enter the state.
        if (chunks[0].start > 0) own_state = states_.get(first_id);
        states_.forget(first_id);
      } else {
        tokens = bucket(tokens, settings_.bucket_bits);
      }
    }
    Arrays& states = is_line ? own_state : states_.batch();
    const int64_t expanded = pages_to_expand(chunks);
    const StepTable table(chunks, firsts, tokens, is_line || expanded > 0, expanded, settings_);

    // Nothing else may hold the pools and states, or they could not be written in place.
    Arrays inputs{table.to_array(sampled)};
    move_to_end(pools_, inputs);
    move_to_end(states, inputs);
    const auto graph = graph_for(table.shape(), inputs);
    const Arrays outputs = (*graph)(std::move(inputs));
    const auto first_state = outputs.begin() + 1 + std::ssize(model_.pools);
    pools_.assign(outputs.begin() + 1, first_state);
    states.assign(first_state, outputs.end());
    if (is_line) states_.set(first_id, std::move(own_state));
    return slice_axis(outputs[0], 0, 0, std::max<int64_t>(table.wanted_rows(), 1));
  }

  bool grow(bool is_windowed, int64_t pages) override {
    // One at a time, so that only one is held twice.
    const auto resize = [&](const auto& resized) {
      for (size_t i = 0; i < pools_.size(); ++i) {
        if (model_.is_windowed[i] != is_windowed) continue;
        array pool = resized(pools_[i]);
        pool.eval();
        pools_[i] = std::move(pool);
      }
    };
    int64_t& capacity = capacities_[is_windowed];
    if (pages <= capacity) return true;
    try {
      resize([&](const array& pool) {
        Shape more = pool.shape();
        more[0] = pages - capacity;
        return concatenate({pool, zeros(more, pool.dtype())});
      });
    } catch (const OutOfMemory&) {
      resize([&](const array& pool) {
        return pool.shape(0) > capacity ? take(pool, arange(capacity), 0) : pool;
      });
      return false;
    }
    capacity = pages;
    return true;
  }

  void forget(int64_t id) override { states_.forget(id); }
  bool is_paged() const override { return true; }
  bool is_recurrent() const override { return !model_.states.empty(); }
  Arrays state(int64_t id) override { return is_recurrent() ? states_.get(id) : Arrays{}; }
  void set_state(int64_t id, const Arrays& state) override { states_.set(id, state); }

 private:
  int64_t pages_to_expand(const Chunks& chunks) const {
    const int64_t page_size = settings_.page_size, step_tokens = settings_.step_tokens;
    const bool pays =
        model_.has_latents && chunks.size() == 1 && chunks[0].tokens.size() > 1 &&
        std::ssize(chunks[0].tokens) >= std::min(kFewestExpandingPages * page_size, step_tokens) &&
        chunks[0].end() <= kMostExpandedSteps * step_tokens;
    return pays ? bucket(ceil_div(chunks[0].end(), page_size), kExpandedBits) : 0;
  }

  std::shared_ptr<const Callable> graph_for(const StepShape& shape, const Arrays& inputs) {
    std::string key(reinterpret_cast<const char*>(&shape), sizeof shape);
    append_number(key, std::ssize(inputs));
    for (const int64_t capacity : capacities_) append_number(key, capacity);
    if (auto known = graphs_.find(key)) return known;
    const auto traced = [&](const Arrays& given) { return trace(shape, given); };
    return graphs_.store(key, Callable(stage(traced, inputs).tape, inputs));
  }

  Arrays trace(const StepShape& shape, const Arrays& inputs) const {
    StepParts parts = split_table(shape, inputs[0]);
    const auto first_state = inputs.begin() + 1 + std::ssize(model_.pools);
    parts.step.pools.assign(inputs.begin() + 1, first_state);
    parts.step.states.assign(first_state, inputs.end());
    Arrays outputs = model_.step(parts.step);
    array& logits = outputs[0];
    const Arrays caches(outputs.begin() + 1, outputs.end());
    if (!shape.has_logits) {  // The last layer then ends with its caches.
      logits = depends({zeros({1, 1, 2})}, caches)[0];
    } else if (shape.rows > 0) {
      logits = select_rows(logits, parts.rows, shape.is_line ? 1 : 0, caches);
    }
    logits = flatten(logits, 0, 1);
    return outputs;
  }

  const Settings settings_;
  const PagedModel model_;
  Arrays pools_;
  std::array<int64_t, 2> capacities_{};  ///< Of the pools of full and of sliding layers.
  StateSlots states_;
  Callables graphs_;
};

}  // namespace

std::unique_ptr<Runner> make_runner(const Settings& settings, PagedModel model) {
  return std::make_unique<PagedRunner>(settings, std::move(model));
}

}  // namespace brazen::engine
