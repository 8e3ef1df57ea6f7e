#include "brazen/eval.h"

#include "tree.h"

namespace brazen::python {
namespace {

Arrays arrays_in(const nb::args& trees) {
  Arrays arrays;
  arrays.reserve(trees.size());
  for (const nb::handle tree : trees) {
    if (const array* bare = as_array(tree)) {
      arrays.push_back(*bare);
    } else {
      const TreeSlots slots(tree);
      arrays.insert(arrays.end(), slots.arrays().begin(), slots.arrays().end());
    }
  }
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
