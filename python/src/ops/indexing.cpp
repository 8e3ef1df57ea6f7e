// The indexing and sorting functions.

#include "brazen/indexing.h"

#include "bind.h"
#include "brazen/sort.h"

namespace brazen::python {
namespace {

array take_any(const array& a, Operand indices, std::optional<int> axis) {
  int64_t position = 0;
  if (PyLong_Check(indices.object.ptr()) && nb::try_cast(indices.object, position)) {
    return take(a, position, axis);
  }
  return take(a, to_array(indices.object), axis);
}

AnyResult unique_any(const array& a, std::optional<int64_t> size, bool return_index,
                     bool return_inverse, bool return_counts, std::optional<Operand> fill_value) {
  OptionalArray fill;
  if (fill_value) fill = to_array(fill_value->object, a.dtype());
  const Arrays results = unique(a, size, return_index, return_inverse, return_counts, fill);
  return results.size() == 1 ? nb::cast(results[0]) : nb::object(to_tuple(results));
}

void bind_indexing(nb::module_& core) {
  def_op(core, "take", take_any, "Pick entries along an axis, or from the flattened array.", "a"_a,
         "indices"_a, "axis"_a = nb::none());
  def_op(core, "embedding", embedding,
         "Pick rows of `w`. An index that is out of range raises IndexError at evaluation.",
         "indices"_a, "w"_a);
  def_op(core, "take_along_axis", take_along_axis, "Pick one element along an axis for each index.",
         "a"_a, "indices"_a, "axis"_a.none() = -1);
  def_op(core, "put_along_axis", put_along_axis,
         "A copy with `values` in the places that `take_along_axis` would read.", "a"_a,
         "indices"_a, "values"_a, "axis"_a = nb::none());
  def_op(core, "slice", slice, "The block of shape `slice_size` at a position given by an array.",
         "a"_a, "start_indices"_a, "axes"_a, "slice_size"_a);
  def_op(core, "slice_update", slice_update,
         "A copy with `update` written at a position given by an array.", "a"_a, "update"_a,
         "start_indices"_a, "axes"_a);
  def_op(
      core, "nonzero", +[](const array& a) { return to_tuple(nonzero(a)); },
      "For each axis, the indices of the elements that are not zero. Evaluates its input.", "a"_a);
}

void bind_sorting(nb::module_& core) {
  const auto last_axis = "axis"_a.none() = -1;
  def_op(core, "sort", sort, "Sort along an axis, with NaN last.", "a"_a, last_axis);
  def_op(core, "argsort", argsort,
         "The indices that sort an axis, keeping equal elements in order.", "a"_a, last_axis);
  def_op(
      core, "partition", partition,
      "Put element `kth` in its sorted place, with smaller ones before it and larger ones after.",
      "a"_a, "kth"_a, last_axis);
  def_op(core, "argpartition", argpartition, "The indices that partition an axis at `kth`.", "a"_a,
         "kth"_a, last_axis);
  def_op(core, "topk", topk, "The `k` largest elements along an axis, in no particular order.",
         "a"_a, "k"_a, last_axis);
  def_op(core, "searchsorted", searchsorted, "Where each value would go in a sorted vector.",
         "sorted_sequence"_a, "values"_a, "side"_a = "left");
  def_op(core, "unique", unique_any,
         "The sorted distinct elements, cut or padded to `size`. Without it, evaluates its input.",
         "a"_a, "size"_a = nb::none(), "return_index"_a = false, "return_inverse"_a = false,
         "return_counts"_a = false, "fill_value"_a = nb::none());
}

const Bindings kIndexing(bind_indexing);
const Bindings kSorting(bind_sorting);

}  // namespace
}  // namespace brazen::python
