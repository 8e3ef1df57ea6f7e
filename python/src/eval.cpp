#include "brazen/eval.h"

#include "brazen/random.h"
#include "ops/random_state.h"
#include "tree.h"

namespace brazen::python {
namespace {

Arrays arrays_in(const nb::args& trees) {
  Arrays arrays;
  arrays.reserve(trees.size());
  const TreeVisitor visitor{.leaf = [&](nb::handle leaf, nb::handle, nb::handle) {
    if (const array* a = as_array(leaf)) {
      arrays.push_back(*a);
    } else if (nb::isinstance<RandomState>(leaf)) {
      arrays.push_back(random::state());
    }
  }};
  for (const nb::handle tree : trees) walk_tree(tree, visitor);
  return arrays;
}

void bind_eval(nb::module_& core) {
  core.def(
      "eval", [](const nb::args& trees) { eval(arrays_in(trees)); },
      "Computes every array in the arguments, which may be trees.");
  core.def(
      "async_eval", [](const nb::args& trees) { async_eval(arrays_in(trees)); },
      "Starts computing every array in the arguments, and returns at once.");
}

const Bindings kEval(bind_eval);

}  // namespace
}  // namespace brazen::python
