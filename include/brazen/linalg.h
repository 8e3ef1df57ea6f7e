#pragma once

// Linear algebra on the last two axes, for every matrix of a batch. The factorisations take float32
// and float64; `svd` and the eigenproblems take complex64 too. A matrix that has no answer, such as
// a singular one for `inv`, throws std::runtime_error when it is evaluated.

#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

#include "brazen/array.h"

namespace brazen::linalg {

/// Names a LAPACK library to try, on first use, after BRAZEN_LAPACK and before the system's.
void set_lapack_path(std::string path);

/// By default the Euclidean norm. Vectors take any number, and matrices "fro", "nuc", and 1, 2 or
/// infinity with either sign.
using NormOrder = std::variant<std::monostate, double, std::string>;
/// The norm of vectors along one axis, or of matrices along two. With neither an order nor axes,
/// `a` counts as flat.
array norm(const array& a, const NormOrder& ord = {}, const AxisSet& axes = {},
           bool keepdims = false);
/// The cross product along an axis of length 3, or of length 2 with the third taken as zero.
array cross(const array& a, const array& b, int axis = -1);

/// The x with `a @ x == b`. A `b` with one axis is a vector, and the batch axes broadcast.
array solve(const array& a, const array& b);
/// The same, reading only one triangle of `a`.
array solve_triangular(const array& a, const array& b, bool upper = false);
array inv(const array& a);
array tri_inv(const array& a, bool upper = false);
/// The pseudo-inverse. Singular values up to 10 max(m, n) epsilon times the largest count as zero.
array pinv(const array& a);

/// The triangular L with `L @ L.T == a`, or its transpose. It reads only that triangle of `a`.
array cholesky(const array& a, bool upper = false);
/// The inverse of the matrix whose Cholesky factor is `a`.
array cholesky_inv(const array& a, bool upper = false);

/// p, L and U with `a == L[p] @ U`.
std::tuple<array, array, array> lu(const array& a);
/// L below the diagonal and U on and above it, and the row that each row in turn was swapped with.
std::pair<array, array> lu_factor(const array& a);
array det(const array& a);
/// The determinant's sign, and the logarithm of its magnitude.
std::pair<array, array> slogdet(const array& a);

/// Q with min(m, n) orthonormal columns, and the upper triangular R.
std::pair<array, array> qr(const array& a);
/// Square U, the singular values in descending order, and square Vt; or the values alone.
Arrays svd(const array& a, bool compute_uv = true);

/// Complex eigenvalues, and unit eigenvectors in columns.
std::pair<array, array> eig(const array& a);
array eigvals(const array& a);
/// The same, with real ascending values, for the Hermitian matrix with triangle "L" or "U" of `a`.
std::pair<array, array> eigh(const array& a, std::string_view uplo = "L");
array eigvalsh(const array& a, std::string_view uplo = "L");

}  // namespace brazen::linalg
