// Functions with rules of their own, and `checkpoint`, which is one.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/shape.h"
#include "core/ops/distributed.h"
#include "core/runtime/backend.h"
#include "transforms/tape.h"

namespace brazen {
namespace {

/// Its inputs are the function's arguments and then its results, which are its outputs. Its
/// parameter is the number of results.
constinit Op kCustom{"Custom"};

struct Custom : Payload {
  Custom(Function body, CustomRules own, bool late)
      : function(std::move(body)), rules(std::move(own)), reruns_late(late) {}

  Function function;
  CustomRules rules;
  /// Without a vjp rule the function runs again. If that waits for the cotangents, it cannot start,
  /// and hold memory, early.
  bool reruns_late;
};

Arrays without_derivatives(Arrays arrays) {
  for (array& a : arrays) a = stop_gradient(a);
  return arrays;
}

Arrays attach(const std::shared_ptr<Custom>& custom, const Arrays& arguments,
              const Arrays& results) {
  if (results.empty()) return {};
  Inputs inputs(arguments.begin(), arguments.end());
  for (const array& result : results) inputs.push_back(stop_gradient(result));
  Params params = Params::of(std::ssize(results));
  params.payload = custom;
  return apply_tuple("custom_function", kCustom, std::move(inputs), std::move(params));
}

Specs custom_infer(const Inference& in) {
  Specs results;
  for (int i = in.count() - static_cast<int>(in.params.as<int64_t>()); i < in.count(); ++i) {
    results.push_back(in.spec(i));
  }
  return results;
}

const Custom& custom_of(const Call& call) { return call.params.payload_as<Custom>(); }

/// The leading entries of a list that has one for each input: those of the function's arguments.
template <class Result, class List>
Result for_arguments(const Call& call, const List& list) {
  return Result(list.begin(), list.end() - call.outputs.size());
}

/// Checks what a user's rule gave against the arrays that it should stand for.
Derivatives checked(std::string_view rule, const Arrays& given, std::span<const array> expected) {
  if (given.size() != expected.size()) {
    fail("custom_function", "The ", rule, " rule gave ", given.size(), " arrays, but must give ",
         expected.size(), ".");
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Shape& shape = expected[i].shape();
    if (broadcasts_to(given[i].shape(), shape) ||
        (rule == "vjp" && broadcasts_to(shape, given[i].shape())))
      continue;
    fail("custom_function", "The ", rule, " rule gave shape ", given[i].shape(),
         " for an array of shape ", shape, ".");
  }
  return {given.begin(), given.end()};
}

Arrays with_zeros(const Derivatives& tangents, const Arrays& primals) {
  Arrays filled;
  for (size_t i = 0; i < primals.size(); ++i)
    filled.push_back(tangents[i] ? *tangents[i] : zeros_like(primals[i]));
  return filled;
}

/// A function of only the arguments at `places`, and their values. The others stay constants, since
/// some, such as packed weights, have no derivative.
std::pair<Function, Arrays> varying_only(const Function& function, const Arrays& arguments,
                                         const std::vector<size_t>& places) {
  Arrays values;
  for (const size_t place : places) values.push_back(arguments[place]);
  const auto partial = [=](const Arrays& varied) {
    Arrays all = arguments;
    for (size_t i = 0; i < places.size(); ++i) all[places[i]] = varied[i];
    return function(all);
  };
  return {partial, values};
}

Derivatives custom_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& wanted) {
  const Custom& custom = custom_of(call);
  const auto primals = for_arguments<Arrays>(call, call.inputs);
  const Arrays seeds(cotangents.begin(), cotangents.end());
  if (custom.rules.vjp) {
    const Arrays outputs(call.outputs.begin(), call.outputs.end());
    Derivatives result = checked("vjp", custom.rules.vjp(primals, seeds, outputs), primals);
    result.resize(call.inputs.size());
    return result;
  }
  std::vector<size_t> places;
  for (size_t i = 0; i < primals.size(); ++i) {
    if (wanted[i]) places.push_back(i);
  }
  const auto [function, varied] =
      varying_only(custom.function, custom.reruns_late ? depends(primals, seeds) : primals, places);
  const Arrays found = vjp(function, varied, seeds).second;
  Derivatives result(call.inputs.size());
  for (size_t i = 0; i < places.size(); ++i) result[places[i]] = found[i];
  return result;
}

Derivatives custom_jvp(const Call& call, const Derivatives& tangents) {
  const Custom& custom = custom_of(call);
  const auto primals = for_arguments<Arrays>(call, call.inputs);
  if (custom.rules.jvp) {
    return checked("jvp", custom.rules.jvp(primals, for_arguments<Derivatives>(call, tangents)),
                   call.outputs);
  }
  std::vector<size_t> places;
  Arrays given;
  for (size_t i = 0; i < primals.size(); ++i) {
    if (!tangents[i]) continue;
    places.push_back(i);
    given.push_back(*tangents[i]);
  }
  const auto [function, varied] = varying_only(custom.function, primals, places);
  return checked("jvp", jvp(function, varied, given).second, call.outputs);
}

Arrays joined(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The same derivative rules, for arguments that all have a batch axis in front.
CustomRules batched_rules(const CustomRules& rules) {
  CustomRules batched;
  if (rules.vjp) {
    batched.vjp = [rule = rules.vjp](const Arrays& primals, const Arrays& cotangents,
                                     const Arrays& outputs) {
      return vmap([&](const Arrays& all) {
        const auto first_cotangent = all.begin() + std::ssize(primals);
        const auto first_output = all.end() - std::ssize(outputs);
        return rule({all.begin(), first_cotangent}, {first_cotangent, first_output},
                    {first_output, all.end()});
      })(joined(joined(primals, cotangents), outputs));
    };
  }
  if (rules.jvp) {
    batched.jvp = [rule = rules.jvp](const Arrays& primals, const Derivatives& tangents) {
      return vmap([&](const Arrays& all) {
        const auto middle = all.begin() + std::ssize(primals);
        return rule({all.begin(), middle}, Derivatives(middle, all.end()));
      })(joined(primals, with_zeros(tangents, primals)));
    };
  }
  return batched;
}

Arrays custom_vmap(const Call& call, const Batch& batch) {
  const Custom& custom = custom_of(call);
  const int count = static_cast<int>(call.inputs.size() - call.outputs.size());
  Arrays arguments;
  BatchAxes axes;
  for (int i = 0; i < count; ++i) {
    arguments.push_back(batch.full(i));
    axes.push_back(batch.batched[i] ? std::optional(0) : std::nullopt);
  }

  // The results that the function gave have been batched already, by their own ops' rules.
  Arrays results;
  for (int i = count; i < std::ssize(batch.inputs); ++i) results.push_back(batch.full(i));
  if (custom.rules.vmap && std::ranges::any_of(axes, &std::optional<int>::has_value)) {
    const auto [outputs, out_axes] =
        custom.rules.vmap(for_arguments<Arrays>(call, batch.inputs), axes);
    if (outputs.size() != results.size() || out_axes.size() != results.size()) {
      fail("custom_function", "The vmap rule must give ", results.size(),
           " outputs and as many axes.");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = out_axes[i] ? moveaxis(outputs[i], *out_axes[i], 0)
                               : broadcast_to(outputs[i], results[i].shape());
    }
  }
  return attach(std::make_shared<Custom>(vmap(custom.function), batched_rules(custom.rules),
                                         custom.reruns_late),
                arguments, results);
}

Arrays custom_composite(const Call& call, const Arrays& inputs) {
  return custom_of(call).function(for_arguments<Arrays>(call, inputs));
}

void custom_kernel(Task& task) {
  const int first_result = task.input_count() - task.output_count();
  for (int i = 0; i < task.output_count(); ++i) task.alias(task.input(first_result + i), i);
}

const RegisterRules kRules(kCustom, {.infer = custom_infer,
                                     .arity = {1, kVariadic},
                                     .vjp = custom_vjp,
                                     .jvp = custom_jvp,
                                     .vmap = custom_vmap,
                                     .composite = custom_composite,
                                     .has_payload = true});
const RegisterKernel kKernel(kCustom, custom_kernel);

bool sends_or_receives(const Tape::Instruction& instruction) {
  if (instruction.op != &op::kCollective) return false;
  const op::Exchange exchange = instruction.params.as<op::CollectiveParams>().exchange;
  return exchange == op::Exchange::send || exchange == op::Exchange::recv;
}

struct Captured {
  Function graph;
  bool is_repeatable;  ///< Not if it has a message, which the peer sends or receives only once.
};

/// Gives the function's graph as a function of its arguments and, after them, of the values of
/// outer transforms that it captured, which are added to `arguments`. Repeating the graph, rather
/// than the function, repeats its random numbers too.
Captured capture(const Function& function, Arrays& arguments) {
  const Trace trace;
  Arrays inputs;
  for (const array& argument : arguments) inputs.push_back(trace.watch(argument));
  auto tape =
      std::make_shared<Tape>(record(trace, inputs, function(inputs), Invariants::recorded).tape);

  std::vector<int32_t> captured;
  std::erase_if(tape->constants, [&](const Tape::Constant& constant) {
    if (!constant.value.node()->is_traced()) return false;
    captured.push_back(constant.number);
    arguments.push_back(constant.value);
    return true;
  });
  const auto graph = [tape, captured](const Arrays& all) {
    Tape closed = *tape;
    for (size_t i = 0; i < captured.size(); ++i)
      closed.constants.push_back({captured[i], all[tape->input_count + i]});
    return closed.replay({all.begin(), all.begin() + tape->input_count});
  };
  return {graph, std::ranges::none_of(tape->code, sends_or_receives)};
}

Arrays run(const std::shared_ptr<Custom>& custom, const Arrays& arguments) {
  return attach(custom, arguments, custom->function(without_derivatives(arguments)));
}

}  // namespace

Function custom_function(Function function, CustomRules rules) {
  auto custom = std::make_shared<Custom>(std::move(function), std::move(rules), false);
  return [custom](const Arrays& arguments) { return run(custom, arguments); };
}

Function checkpoint(Function function) {
  return [function = std::move(function)](Arrays arguments) {
    auto [graph, is_repeatable] = capture(function, arguments);
    if (!is_repeatable) return graph(arguments);
    return run(std::make_shared<Custom>(std::move(graph), CustomRules{}, true), arguments);
  };
}

}  // namespace brazen
