#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "transforms/transformed.h"

namespace brazen::python {
namespace {

using Names = std::vector<std::string>;

/// The arguments to differentiate, as a pair: a tuple of positional ones and a dict of named ones.
nb::tuple chosen_arguments(const Axes& positions, const Names& names, const nb::args& args,
                           const nb::kwargs& kwargs) {
  nb::list positional;
  for (const int position : positions) {
    if (position >= args.size()) {
      refuse("grad", "Cannot differentiate argument " + std::to_string(position) +
                         " of a call with " + std::to_string(args.size()) +
                         " positional arguments.");
    }
    positional.append(args[position]);
  }
  nb::dict named;
  for (const std::string& name : names) {
    if (!kwargs.contains(name.c_str()))
      refuse("grad", "The call has no keyword argument '" + name + "'.");
    named[name.c_str()] = kwargs[name.c_str()];
  }
  return nb::make_tuple(nb::tuple(positional), named);
}

nb::object call_with_gradient(nb::handle function, const Axes& positions, const Names& names,
                              bool with_value, const nb::args& args, const nb::kwargs& kwargs) {
  const nb::tuple chosen = chosen_arguments(positions, names, args, kwargs);
  const Arrays primals = tree_arrays(chosen, "grad");
  if (primals.empty()) refuse("grad", "The arguments to differentiate hold no arrays.");

  const nb::object outline = tree_outline(chosen);
  const RuleKeeper keeper;
  nb::object value;
  const auto run = [&](const Arrays& watched) {
    const WorkingCopy copy(chosen, watched.begin());
    const nb::object& replaced = copy.tree();
    nb::list all_args(args);
    for (size_t i = 0; i < positions.size(); ++i) all_args[positions[i]] = replaced[0][i];
    value = function(*all_args, **(kwargs | nb::object(replaced[1])));
    copy.write_back();

    const bool has_extras = with_value && PyTuple_Check(value.ptr()) && nb::len(value) > 0;
    const nb::object first = has_extras ? value[0] : value;
    if (as_array(first) == nullptr) {
      refuse("grad", std::string("The function must return a scalar array") +
                         (with_value ? ", or a tuple that starts with one" : "") +
                         ", but returned " + nb::inst_name(first).c_str() + ".");
    }
    return Arrays{*as_array(first)};
  };
  const Arrays found = value_and_grad(run)(primals).second;

  const nb::object trees = rebuild_tree(outline, found.begin());
  nb::object gradient = positions.empty() ? nb::none() : nb::object(trees[0]);
  if (positions.size() == 1) gradient = gradient[0];
  if (!names.empty()) gradient = nb::make_tuple(gradient, trees[1]);
  return with_value ? nb::make_tuple(value, gradient) : gradient;
}

template <bool kWithValue>
AnyFunction differentiated(const nb::callable& function, const std::optional<Axes>& argnums,
                           const std::variant<std::string, Names>& argnames) {
  const auto* name = std::get_if<std::string>(&argnames);
  const Names names = name != nullptr ? Names{*name} : std::get<Names>(argnames);
  Axes positions = argnums.value_or(names.empty() ? Axes{0} : Axes{});
  std::ranges::sort(positions);
  if (positions.empty() && names.empty())
    refuse("grad", "No argument was chosen to differentiate.");
  if (!positions.empty() && positions[0] < 0) {
    refuse("grad", "Argument numbers must not be negative, but one is " +
                       std::to_string(positions[0]) + ".");
  }
  if (const int* repeated = std::ranges::adjacent_find(positions); repeated != positions.end()) {
    refuse("grad", "Argument " + std::to_string(*repeated) + " is listed twice.");
  }
  static const nb::handle body = python_function(call_with_gradient);
  return wrap(body, function, positions, names, kWithValue);
}

/// Binds vjp or jvp, whose function takes arrays and gives an array or a sequence of them.
template <auto product>
std::pair<Arrays, Arrays> jacobian_product(const nb::callable& function, const Arrays& primals,
                                           const Arrays& vectors) {
  const auto run = [&](const Arrays& watched) {
    return tree_arrays(function(*nb::cast(watched)), product == vjp ? "vjp" : "jvp");
  };
  const RuleKeeper keeper;
  return product(run, primals, vectors);
}

void bind_autodiff(nb::module_& core) {
  core.def("grad", differentiated<false>, "fun"_a, "argnums"_a = nb::none(),
           "argnames"_a = nb::list(),
           "A function that gives the gradient of `fun`, for the chosen arguments.");
  core.def("value_and_grad", differentiated<true>, "fun"_a, "argnums"_a = nb::none(),
           "argnames"_a = nb::list(),
           "A function that gives the result of `fun`, and the gradient of its first item.");
  core.def("vjp", jacobian_product<vjp>, "fun"_a, "primals"_a, "cotangents"_a,
           "The outputs of `fun`, and the product of the cotangents with its Jacobian.");
  core.def("jvp", jacobian_product<jvp>, "fun"_a, "primals"_a, "tangents"_a,
           "The outputs of `fun`, and the product of its Jacobian with the tangents.");
}

const Bindings kAutodiff(bind_autodiff);

}  // namespace
}  // namespace brazen::python
