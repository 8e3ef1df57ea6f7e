#include "brazen/matrix.h"

#include <nanobind/stl/pair.h>

#include "bind.h"
#include "brazen/einsum.h"

namespace brazen::python {
namespace {

Arrays operands_of(const nb::args& objects) {
  Arrays arrays;
  for (const nb::handle object : objects) arrays.push_back(to_array(object));
  return arrays;
}

void bind_einsum(nb::module_& core) {
  core.def(
      "einsum",
      [](std::string_view subscripts, const nb::args& operands, StreamArgument on) {
        const StreamScope scope(on.stream);
        return einsum(subscripts, operands_of(operands));
      },
      "subscripts"_a, "operands"_a, nb::kw_only(), "stream"_a = nb::none(),
      "Multiplies labelled operands, and sums over the labels that the output lacks.");
  core.def(
      "einsum_path",
      [](std::string_view subscripts, const nb::args& operands) {
        return einsum_path(subscripts, operands_of(operands));
      },
      "subscripts"_a, "operands"_a,
      "The order in which einsum contracts its operands, and a report of the cost.");
}

void bind_matrix(nb::module_& core) {
  constexpr const char* kDiag = "Diagonal k of a matrix, or a matrix with a vector on diagonal k.";
  constexpr const char* kDiagonal = "The diagonal of two axes, along a new last axis.";
  def_op(core, "diag", diag, kDiag, "a"_a, "k"_a = 0);
  def_op(array_class(), "diag", diag, kDiag, "k"_a = 0);
  def_positional_op(core, "diagonal", diagonal, kDiagonal, "a"_a, "offset"_a = 0, "axis1"_a = 0,
                    "axis2"_a = 1);
  def_positional_op(array_class(), "diagonal", diagonal, kDiagonal, "offset"_a = 0, "axis1"_a = 0,
                    "axis2"_a = 1);
  def_op(core, "trace", trace, "The sum along the diagonal of two axes.", "a"_a, "offset"_a = 0,
         "axis1"_a = 0, "axis2"_a = 1, "dtype"_a = nb::none());
  def_op(core, "kron", kron, "A copy of b for each element of a, scaled by it.", "a"_a, "b"_a);
  core.def(
      "meshgrid",
      [](const nb::args& arrays, bool sparse, std::string_view indexing, StreamArgument on) {
        const StreamScope scope(on.stream);
        return to_tuple(meshgrid(operands_of(arrays), sparse, indexing));
      },
      "arrays"_a, nb::kw_only(), "sparse"_a = false, "indexing"_a = "xy", "stream"_a = nb::none(),
      "Lays each array along an axis of its own, and broadcasts them unless sparse.");
  def_op(core, "bartlett", bartlett, "A triangular window of M points.", "M"_a);
  def_op(core, "blackman", blackman, "The Blackman window of M points.", "M"_a);
  def_op(core, "hamming", hamming, "The Hamming window of M points.", "M"_a);
  def_op(core, "hanning", hanning, "The Hann window of M points.", "M"_a);
  def_op(core, "hadamard_transform", hadamard_transform,
         "Multiplies the last axis by a Hadamard matrix, and by scale or else 1 / sqrt(n).", "a"_a,
         "scale"_a = nb::none());
}

const Bindings kEinsum(bind_einsum);
const Bindings kMatrix(bind_matrix);

}  // namespace
}  // namespace brazen::python
