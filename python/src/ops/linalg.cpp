#include "brazen/linalg.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bind.h"

namespace brazen::python {
namespace {

/// Finds the library of the scipy-openblas32 package, without importing either.
void locate_lapack() {
  const nb::object spec = nb::module_::import_("importlib.machinery")
                              .attr("PathFinder")
                              .attr("find_spec")("scipy_openblas32");
  if (spec.is_none() || spec.attr("submodule_search_locations").is_none()) return;
  for (const nb::handle folder : spec.attr("submodule_search_locations")) {
    const nb::bytes path(nb::module_::import_("os").attr("fsencode")(folder));
    linalg::set_lapack_path(std::string(path.c_str()) + "/lib/libscipy_openblas.so");
  }
}

AnyResult svd_or_values(const array& a, bool compute_uv) {
  const Arrays factors = linalg::svd(a, compute_uv);
  return compute_uv ? nb::object(nb::make_tuple(factors[0], factors[1], factors[2]))
                    : nb::cast(factors[0]);
}

void bind_linalg(nb::module_& core) {
  using namespace linalg;
  locate_lapack();
  nb::module_ module = submodule(core, "linalg");
  module.doc() = "Linear algebra on the last two axes, for every matrix of a batch.";
  def_op(module, "norm", norm,
         "The norm of vectors along one axis, or of matrices along two; by default Euclidean.",
         "a"_a, "ord"_a = nb::none(), "axis"_a = nb::none(), "keepdims"_a = false);
  core.attr("matrix_norm") = module.attr("norm");
  def_op(module, "cross", cross, "The cross product along an axis of length 2 or 3.", "a"_a, "b"_a,
         "axis"_a = -1);

  def_op(module, "solve", solve, "The x with a @ x == b.", "a"_a, "b"_a);
  def_op(module, "solve_triangular", solve_triangular,
         "The x with a @ x == b, reading only one triangle of a.", "a"_a, "b"_a, nb::kw_only(),
         "upper"_a = false);
  def_op(module, "inv", inv, "The inverse.", "a"_a);
  def_op(module, "tri_inv", tri_inv, "The inverse of one triangle.", "a"_a, "upper"_a = false);
  def_op(module, "pinv", pinv, "The Moore-Penrose pseudo-inverse.", "a"_a);
  def_op(module, "cholesky", cholesky,
         "The triangular L with L @ L.T == a, or its transpose, from that triangle of a.", "a"_a,
         "upper"_a = false);
  def_op(module, "cholesky_inv", cholesky_inv,
         "The inverse of the matrix whose Cholesky factor is a.", "a"_a, "upper"_a = false);
  def_op(module, "lu", lu, "p, L and U with a == L[p] @ U.", "a"_a);
  def_op(module, "lu_factor", lu_factor, "L and U in one matrix, and the row swaps.", "a"_a);
  def_op(module, "det", det, "The determinant.", "a"_a);
  def_op(module, "slogdet", slogdet, "The determinant's sign, and the logarithm of its magnitude.",
         "a"_a);
  def_op(module, "qr", qr, "Q with orthonormal columns, and upper triangular R.", "a"_a);
  def_op(module, "svd", svd_or_values,
         "Square U, the descending singular values and square Vt; or the values alone.", "a"_a,
         "compute_uv"_a = true);
  def_op(module, "eig", eig, "Complex eigenvalues, and unit eigenvectors in columns.", "a"_a);
  def_op(module, "eigvals", eigvals, "Complex eigenvalues.", "a"_a);
  def_op(module, "eigh", eigh,
         "Ascending eigenvalues and their vectors, from one triangle of a Hermitian matrix.", "a"_a,
         "UPLO"_a = "L");
  def_op(module, "eigvalsh", eigvalsh,
         "Ascending eigenvalues, from one triangle of a Hermitian matrix.", "a"_a, "UPLO"_a = "L");
}

const Bindings kLinalg(bind_linalg);

}  // namespace
}  // namespace brazen::python
