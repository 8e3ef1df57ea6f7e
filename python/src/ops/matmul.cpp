#include "brazen/matmul.h"

#include <nanobind/stl/variant.h>

#include "bind.h"

namespace brazen::python {
namespace {

array tensordot_over(const array& a, const array& b,
                     const std::variant<int, std::vector<Axes>>& axes) {
  if (const int* count = std::get_if<int>(&axes)) return tensordot(a, b, *count);
  const auto& lists = std::get<std::vector<Axes>>(axes);
  if (lists.size() != 2) {
    throw nb::value_error("[tensordot] axes must be an integer, or two sequences of axes.");
  }
  return tensordot(a, b, lists[0], lists[1]);
}

void bind_matmul(nb::module_& core) {
  def_op(core, "matmul", matmul, "The product of the last two axes; the others broadcast.", "a"_a,
         "b"_a);
  def_op(core, "addmm", addmm, "alpha * (a @ b) + beta * c, rounded once.", "c"_a, "a"_a, "b"_a,
         "alpha"_a = 1.0, "beta"_a = 1.0);
  def_op(core, "inner", inner, "Sums products over the last axis of both arrays.", "a"_a, "b"_a);
  def_op(core, "outer", outer, "Every element of a times every element of b, as a matrix.", "a"_a,
         "b"_a);
  def_op(core, "tensordot", tensordot_over,
         "Sums products over a's last and b's first axes, or over two lists of axes.", "a"_a, "b"_a,
         "axes"_a = 2);
  def_op(core, "gather_mm", gather_mm,
         "Multiplies the matrices that indices pick from the flattened leading axes.", "a"_a, "b"_a,
         "lhs_indices"_a = nb::none(), "rhs_indices"_a = nb::none(), nb::kw_only(),
         "sorted_indices"_a = false);
  def_op(core, "segmented_mm", segmented_mm,
         "a[:, begin:end] @ b[begin:end] for each pair (begin, end) in segments.", "a"_a, "b"_a,
         "segments"_a);
  def_op(core, "block_masked_mm", block_masked_mm,
         "A matmul whose square blocks are scaled by masks, and skipped where those are zero.",
         "a"_a, "b"_a, "block_size"_a = 64, "mask_out"_a = nb::none(), "mask_lhs"_a = nb::none(),
         "mask_rhs"_a = nb::none());
}

const Bindings kMatmul(bind_matmul);

}  // namespace
}  // namespace brazen::python
