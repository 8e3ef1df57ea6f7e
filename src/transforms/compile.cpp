// `compile` saves running the function, not the kernels' work: a repeated graph is evaluated, and
// fused, like any other.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "brazen/quantized.h"
#include "transforms/staged.h"

namespace brazen {
namespace {

// Enough for every padded length of a training run, while a function that meets ever new shapes
// cannot grow without bound.
constexpr size_t kMaxGraphs = 256;

std::atomic<bool>& enabled() {
  static std::atomic<bool> flag = std::ranges::none_of(
      std::array{"BRAZEN_DISABLE_COMPILE", "MLX_DISABLE_COMPILE"}, [](const char* name) {
        const char* value = std::getenv(name);
        return value != nullptr && *value != '\0' && std::string_view(value) != "0";
      });
  return flag;
}

void append_number(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

/// All that a graph depends on, but for the inputs' lengths.
std::string key_without_lengths(const Arrays& inputs, std::string_view extra) {
  std::string key;
  append_number(key, current_stream().index);
  append_number(key, int8_activations());
  append_number(key, std::ssize(extra));
  key += extra;
  append_number(key, std::ssize(inputs));
  for (const array& input : inputs) {
    key += static_cast<char>(input.dtype());
    key += static_cast<char>(input.ndim());
  }
  return key;
}

struct Graph {
  Tape tape;
  std::shared_ptr<const void> notes;
};

}  // namespace

struct CompileCache::State {
  struct Entry {
    std::shared_ptr<const Graph> graph;
    uint64_t last_use;
  };

  std::shared_ptr<const Graph> find(const std::string& key) {
    const std::lock_guard guard(lock);
    const auto found = entries.find(key);
    if (found == entries.end()) return nullptr;
    found->second.last_use = ++uses;
    return found->second.graph;
  }

  void store(const std::string& key, std::shared_ptr<const Graph> graph) {
    std::shared_ptr<const Graph> evicted;  // Dropped after the lock, since notes may run any code.
    const std::lock_guard guard(lock);
    if (entries.size() >= kMaxGraphs) {
      const auto oldest = std::ranges::min_element(
          entries, {}, [](const auto& entry) { return entry.second.last_use; });
      evicted = std::move(oldest->second.graph);
      entries.erase(oldest);
    }
    entries.try_emplace(key, Entry{std::move(graph), ++uses});
  }

  bool shapeless = false;
  std::mutex lock;
  std::unordered_map<std::string, Entry> entries;
  uint64_t uses = 0;
};

Staged stage(const Function& function, const Arrays& examples) {
  const Trace trace;
  Arrays inputs;
  inputs.reserve(examples.size());
  for (const array& example : examples)
    inputs.push_back(trace.placeholder(free_shape(example), example.dtype()));
  const uint64_t reads_before = traced_shape_reads();
  const Arrays outputs = function(inputs);
  const bool read_shapes = traced_shape_reads() != reads_before;

  Tape tape = record(trace, inputs, outputs, Invariants::recorded).tape;
  const bool serves_any_shape = !read_shapes && !tape.fixes_lengths();
  const bool is_closed = std::ranges::none_of(tape.constants, [](const Tape::Constant& constant) {
    return constant.value.node()->is_traced();
  });
  return {std::move(tape), serves_any_shape, is_closed};
}

CompileCache::CompileCache(bool shapeless) : state_(std::make_shared<State>()) {
  state_->shapeless = shapeless;
}

CompileCache::Result CompileCache::call(const std::function<Result(const Arrays&)>& function,
                                        const Arrays& inputs, std::string_view key) const {
  if (!compile_enabled()) return function(inputs);
  const std::string general_key = key_without_lengths(inputs, key);
  if (const auto graph = state_->shapeless ? state_->find(general_key) : nullptr) {
    try {
      return {graph->tape.replay(inputs), graph->notes};
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
      // The function may do something else for these shapes, or will say what is wrong with them.
    }
  }

  std::string exact_key = general_key + '=';
  for (const array& input : inputs) {
    for (const int64_t length : input.shape()) append_number(exact_key, length);
  }
  if (const auto graph = state_->find(exact_key)) return {graph->tape.replay(inputs), graph->notes};

  Result result;
  Staged staged = stage(
      [&](const Arrays& placeholders) {
        result = function(placeholders);
        return result.outputs;
      },
      inputs);
  result.outputs = staged.tape.replay(inputs);
  if (result.reusable && staged.is_closed) {
    state_->store(state_->shapeless && staged.serves_any_shape ? general_key : exact_key,
                  std::make_shared<Graph>(Graph{std::move(staged.tape), result.notes}));
  }
  return result;
}

Function compile(Function function, bool shapeless) {
  return [function = std::move(function), cache = CompileCache(shapeless)](const Arrays& inputs) {
    return cache
        .call([&](const Arrays& traced) { return CompileCache::Result{function(traced)}; }, inputs)
        .outputs;
  };
}

void set_compile_enabled(bool on) { enabled() = on; }
bool compile_enabled() { return enabled(); }

}  // namespace brazen
