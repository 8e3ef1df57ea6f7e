// The functions that rest on a factorisation.

#include "ops/linalg/factorize.h"

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/linalg.h"
#include "brazen/matmul.h"
#include "brazen/matrix.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/reduce/reduce.h"

namespace brazen::linalg {

using op::MatrixPart;
using op::Vectors;

Arrays factorize(std::string_view name, const Op& op, const array& a, const Params& params) {
  return apply_tuple(name, op, {a}, Params(params));
}

array solve_part(std::string_view name, const array& a, const array& b, MatrixPart part) {
  check_system(name, a.shape(), b.shape(), a.dtype());  // On the shapes that the caller knows.
  const Shape batch = broadcast_shapes(name, dims(a.shape(), 0, -2), dims(b.shape(), 0, -2));
  const auto spread = [&](const array& x) {
    return broadcast_to(x, join(batch, dims(x.shape(), -2)));
  };
  return apply_op(name, op::kSolve, {spread(a), spread(b)}, Params::of(part));
}

namespace {

MatrixPart triangle(bool upper) { return upper ? MatrixPart::upper : MatrixPart::lower; }

array solve_any(std::string_view name, const array& a, const array& b, MatrixPart part) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const bool is_vector = b.ndim() == 1;
  const array x =
      solve_part(name, astype(a, dtype), astype(is_vector ? expand_dims(b, 1) : b, dtype), part);
  return is_vector ? squeeze(x, -1) : x;
}

array invert(std::string_view name, const array& a, MatrixPart part) {
  check_system(name, a.shape(), a.shape(), a.dtype());
  array inverse = solve_part(name, a, identity(a.shape(-1), a.dtype()), part);
  if (part == MatrixPart::whole) return inverse;
  return part == MatrixPart::upper ? triu(inverse) : tril(inverse);
}

/// Square matrices in a dtype that LAPACK takes.
array for_determinant(std::string_view name, const array& a) {
  array wide = a.dtype() == float64 || a.dtype() == complex64 ? a : astype(a, float32);
  check_system(name, a.shape(), a.shape(), wide.dtype());
  return wide;
}

/// Numbers whose product is the determinant.
array signed_pivots(std::string_view name, const array& a) {
  const Arrays factors = factorize(name, op::kLu, a);
  const array pivots = diagonal(factors[0], 0, -2, -1);
  return where(factors[1] == arange(a.shape(-1), uint32), pivots, -pivots);
}

/// The determinant of the rows from `row` on and of these columns, by cofactors.
array minor_of(const array& a, int64_t row, const Shape& columns) {
  OptionalArray total;
  for (size_t i = 0; i < columns.size(); ++i) {
    Shape others = columns;
    others.erase(others.begin() + i);
    array term = index(a, {Ellipsis, row, columns[i]});
    if (!others.empty()) term = term * minor_of(a, row + 1, others);
    total = !total ? term : i % 2 == 0 ? *total + term : *total - term;
  }
  return total ? *total : ones(dims(a.shape(), 0, -2), a.dtype());
}

/// The product of float64 numbers along the last axis. Where a partial product could leave
/// float64's range, which the whole need not, it comes from their logarithms.
array product_of(const array& factors) {
  constexpr double kLogOfLargest = 700;
  const array direct = prod(factors, -1);
  const array logarithms = log(abs(factors));
  const array reach = sum(abs(logarithms), -1);
  const array is_lost = (isfinite(reach) && reach > kLogOfLargest) || isnan(direct);
  return where(is_lost, prod(sign(factors), -1) * exp(sum(logarithms, -1)), direct);
}

/// Cofactors are exact for small integers, and have a derivative where the matrix is singular.
array by_cofactors(const array& a) {
  const Shape columns = dims({0, 1, 2}, 0, static_cast<int>(a.shape(-1)));
  // In float64, they lose no result that float32 can hold.
  if (a.dtype() != float64) return minor_of(astype(a, float64), 0, columns);
  const array units = unit_along(a, {a.ndim() - 1});
  const array rest = expand_dims(minor_of(a / units, 0, columns), -1);
  return product_of(concatenate({rest, squeeze(units, -1)}, -1));
}

Arrays hermitian_spectrum(std::string_view name, const array& a, std::string_view uplo,
                          Vectors vectors) {
  const bool upper = uplo == "U" || uplo == "u";
  if (!upper && uplo != "L" && uplo != "l") {
    fail(name, "UPLO must be 'L' or 'U', but it is '", uplo, "'.");
  }
  return factorize(name, op::kEigh, upper && a.ndim() > 1 ? conjugate(matrix_transpose(a)) : a,
                   Params::of(vectors));
}

}  // namespace

array solve(const array& a, const array& b) {
  return solve_any("linalg.solve", a, b, MatrixPart::whole);
}

array solve_triangular(const array& a, const array& b, bool upper) {
  return solve_any("linalg.solve_triangular", a, b, triangle(upper));
}

array inv(const array& a) { return invert("linalg.inv", a, MatrixPart::whole); }

array tri_inv(const array& a, bool upper) { return invert("linalg.tri_inv", a, triangle(upper)); }

array pinv(const array& a) {
  constexpr std::string_view kName = "linalg.pinv";
  if (a.dtype() == complex64) fail(kName, "The dtype must be float32 or float64, not complex64.");
  const Arrays factors = factorize(kName, op::kSvd, stop_gradient(a), Params::of(Vectors::thin));
  if (a.size() == 0) return matrix_transpose(a);
  const array values = expand_dims(factors[0], -2);
  const double cutoff =
      10 * static_cast<double>(std::max(a.shape(-2), a.shape(-1))) * finfo(a.dtype()).eps;
  const array inverted =
      where(values > slice_axis(values, -1, 0, 1) * cutoff, reciprocal(values), scalar_like(0, a));
  const array inverse =
      matmul(matrix_transpose(factors[2]) * inverted, matrix_transpose(factors[1]));
  return apply_op(kName, op::kPseudoInverse, {a, inverse});
}

array cholesky(const array& a, bool upper) {
  if (upper && a.ndim() > 1) return matrix_transpose(cholesky(matrix_transpose(a)));
  return factorize("linalg.cholesky", op::kCholesky, a)[0];
}

array cholesky_inv(const array& a, bool upper) {
  const array inverse = invert("linalg.cholesky_inv", a, triangle(upper));
  const array transposed = matrix_transpose(inverse);
  return upper ? matmul(inverse, transposed) : matmul(transposed, inverse);
}

std::tuple<array, array, array> lu(const array& a) {
  const Arrays factors = factorize("linalg.lu", op::kLu, a);
  const int64_t k = factors[1].shape(-1);
  return {factors[2],
          tril(slice_axis(factors[0], -1, 0, k), -1) + eye(a.shape(-2), k, 0, a.dtype()),
          triu(slice_axis(factors[0], -2, 0, k))};
}

std::pair<array, array> lu_factor(const array& a) {
  const Arrays factors = factorize("linalg.lu_factor", op::kLu, a);
  return {factors[0], factors[1]};
}

array det(const array& a) {
  constexpr std::string_view kName = "linalg.det";
  const array matrices = for_determinant(kName, a);
  const array result = a.shape(-1) <= 3
                           ? by_cofactors(matrices)
                           : product_of(astype(signed_pivots(kName, matrices), float64));
  return astype(result, at_least_float(a.dtype()));
}

std::pair<array, array> slogdet(const array& a) {
  constexpr std::string_view kName = "linalg.slogdet";
  const array pivots = signed_pivots(kName, for_determinant(kName, a));
  const Dtype dtype = at_least_float(a.dtype());
  return {astype(prod(sign(stop_gradient(pivots)), -1), dtype),
          astype(sum(log(abs(pivots)), -1), dtype)};
}

std::pair<array, array> qr(const array& a) {
  const Arrays factors = factorize("linalg.qr", op::kQr, a);
  return {factors[0], factors[1]};
}

Arrays svd(const array& a, bool compute_uv) {
  Arrays factors =
      factorize("linalg.svd", op::kSvd, a, Params::of(compute_uv ? Vectors::full : Vectors::none));
  if (compute_uv) std::swap(factors[0], factors[1]);
  return factors;
}

std::pair<array, array> eig(const array& a) {
  const Arrays spectrum = factorize("linalg.eig", op::kEig, a, Params::of(Vectors::full));
  return {spectrum[0], spectrum[1]};
}

array eigvals(const array& a) {
  return factorize("linalg.eigvals", op::kEig, a, Params::of(Vectors::none))[0];
}

std::pair<array, array> eigh(const array& a, std::string_view uplo) {
  const Arrays spectrum = hermitian_spectrum("linalg.eigh", a, uplo, Vectors::full);
  return {spectrum[0], spectrum[1]};
}

array eigvalsh(const array& a, std::string_view uplo) {
  return hermitian_spectrum("linalg.eigvalsh", a, uplo, Vectors::none)[0];
}

}  // namespace brazen::linalg
