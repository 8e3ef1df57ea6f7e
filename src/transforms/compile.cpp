// `compile` saves running the function, building its graph and scheduling it. The kernels are those
// that any evaluation would run.

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "brazen/quantized.h"
#include "transforms/callable.h"
#include "transforms/staged.h"

namespace brazen {
namespace {

std::atomic<bool>& enabled() {
  static std::atomic<bool> flag = std::ranges::none_of(
      std::array{"BRAZEN_DISABLE_COMPILE", "MLX_DISABLE_COMPILE"}, [](const char* name) {
        const char* value = std::getenv(name);
        return value != nullptr && *value != '\0' && std::string_view(value) != "0";
      });
  return flag;
}

/// All that a graph depends on, but for the inputs' lengths.
std::string key_without_lengths(const Arrays& inputs, std::string_view extra) {
  std::string key;
  key.reserve(64 + extra.size() + 32 * inputs.size());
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

}  // namespace

struct CompileCache::State {
  bool shapeless = false;
  Callables callables;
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
                                        Arrays inputs, std::string_view key) const {
  if (!compile_enabled()) return function(inputs);
  Callables& callables = state_->callables;
  std::string full_key = key_without_lengths(inputs, key);
  const size_t general_length = full_key.size();
  const auto general_key = [&] { return full_key.substr(0, general_length); };
  // If this fails, the function may do something else for these shapes, or will say what is wrong.
  const auto with_general = [&](const auto& use) -> std::optional<Result> {
    const auto general = state_->shapeless ? callables.find(general_key()) : nullptr;
    try {
      if (general) return Result{use(*general), general->notes()};
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
    }
    return std::nullopt;
  };

  // Reading the lengths would tie an outer shapeless function to them.
  if (is_any_trace_open()) {
    const auto replay = [&](const Callable& general) { return general.tape().replay(inputs); };
    if (std::optional<Result> result = with_general(replay)) return std::move(*result);
  }
  append_lengths(full_key, inputs);
  if (const auto exact = callables.find(full_key))
    return {(*exact)(std::move(inputs)), exact->notes()};
  const auto specialize = [&](const Callable& general) {
    return (*callables.store(full_key, general.with_shapes_of(inputs)))(inputs);
  };
  if (std::optional<Result> result = with_general(specialize)) return std::move(*result);

  Result result;
  Staged staged = stage(
      [&](const Arrays& placeholders) {
        result = function(placeholders);
        return result.outputs;
      },
      inputs);
  Callable callable(std::move(staged.tape), inputs, result.notes);
  result.outputs = callable(inputs);
  if (result.reusable && staged.is_closed) {
    if (state_->shapeless && staged.serves_any_shape) callables.store(general_key(), callable);
    callables.store(full_key, std::move(callable));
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
