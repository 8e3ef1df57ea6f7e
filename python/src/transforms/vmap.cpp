#include "transforms/transformed.h"

namespace brazen::python {
namespace {

void collect_axes(nb::handle tree, nb::handle axes, BatchAxes& found) {
  const bool are_dicts = PyDict_Check(axes.ptr()) && PyDict_Check(tree.ptr());
  if (int axis = 0; axes.is_none() || nb::try_cast(axes, axis)) {
    found.resize(found.size() + tree_arrays(tree).size(),
                 axes.is_none() ? std::nullopt : std::optional(axis));
  } else if (are_dicts && nb::cast<bool>(axes.attr("keys")().attr("__eq__")(tree.attr("keys")()))) {
    for (const auto [key, member] : nb::borrow<nb::dict>(tree))
      collect_axes(member, axes[key], found);
  } else if (is_list_or_tuple(axes) && is_list_or_tuple(tree) && nb::len(axes) == nb::len(tree)) {
    for (size_t i = 0; i < nb::len(tree); ++i) collect_axes(tree[i], axes[i], found);
  } else {
    refuse("vmap", std::string("The axes ") + nb::repr(axes).c_str() +
                       " must be an integer, None, or a tree shaped like the " +
                       nb::inst_name(tree).c_str() + " that they are for.");
  }
}

/// Axes for one argument or result may come alone, or as a tuple of one.
nb::object for_one(nb::handle tree, nb::handle axes) {
  const bool wrapped = PyTuple_Check(axes.ptr()) && nb::len(axes) == 1 &&
                       !(PyTuple_Check(tree.ptr()) && nb::len(tree) == 1);
  return wrapped ? axes[0] : nb::borrow(axes);
}

nb::object call_batched(nb::handle function, nb::tuple axes, const nb::args& args,
                        const nb::kwargs& kwargs) {
  if (!kwargs.empty()) throw nb::type_error("[vmap] Arguments must be positional.");
  const nb::object in_axes = axes[0];
  const nb::object out_axes = axes[1];
  const Arrays inputs = tree_arrays(args, "vmap");
  const BatchAxes input_axes = args.size() == 1 ? axes_for_tree(args[0], for_one(args[0], in_axes))
                                                : axes_for_tree(args, in_axes);
  const RuleKeeper keeper;
  nb::object result;
  BatchAxes output_axes;
  const auto run = [&](const Arrays& examples) {
    result = function(*rebuild_tree(args, examples.begin()));
    Arrays outputs = tree_arrays(result, "vmap");
    output_axes = axes_for_tree(result, for_one(result, out_axes));
    return outputs;
  };
  const Arrays outputs = vmap(run, inputs, input_axes, output_axes);
  return rebuild_tree(result, outputs.begin());
}

void bind_vmap(nb::module_& core) {
  core.def(
      "vmap",
      [](const nb::callable& function, nb::handle in_axes, nb::handle out_axes) {
        static const nb::handle body = python_function(call_batched);
        return wrap(body, function, nb::make_tuple(in_axes, out_axes));
      },
      "fun"_a, "in_axes"_a = 0, "out_axes"_a = 0,
      "A function that applies `fun` to each slice of its arguments, and stacks the results.");
}

const Bindings kVmap(bind_vmap);

}  // namespace

BatchAxes axes_for_tree(nb::handle tree, nb::handle axes) {
  BatchAxes found;
  collect_axes(tree, axes, found);
  return found;
}

}  // namespace brazen::python
