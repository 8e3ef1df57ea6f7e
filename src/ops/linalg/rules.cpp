// Derivatives of the factorisations. Each jvp comes from transposing the vjp. An op that reads one
// triangle has its whole derivative in that triangle.

#include "ops/rules.h"

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/matmul.h"
#include "brazen/shape.h"
#include "ops/linalg/factorize.h"
#include "ops/shape/with_length.h"

namespace brazen::linalg {
namespace {

using op::MatrixPart;
using op::Vectors;
using enum MatrixPart;
using Cotangents = std::span<const array>;

/// The conjugate transpose.
array adjoint(const array& a) { return conjugate(matrix_transpose(a)); }

array chain(const array& a, const array& b, const array& c) { return matmul(matmul(a, b), c); }

array columns(const array& a, int64_t first, int64_t last) {
  return slice_axis(a, -1, first, last);
}

MatrixPart mirrored(MatrixPart part) {
  return part == whole ? whole : part == lower ? upper : lower;
}

/// inverse(a') b, for that part of a.
array divide_by_transpose(const array& a, MatrixPart part, const array& b) {
  return solve_part("grad", adjoint(a), b, mirrored(part));
}

/// b inverse(a'), for that part of a.
array divide_from_right(const array& b, const array& a, MatrixPart part) {
  return adjoint(solve_part("grad", a, adjoint(b), part));
}

array on_diagonal(const array& a, const array& diagonal_entries, const array& others) {
  return where(identity(a.shape(-1), bool_), diagonal_entries, others);
}

array lower_with_half_diagonal(const array& a) { return on_diagonal(a, a * 0.5, tril(a)); }

/// The cotangent of a Hermitian matrix, as that of its lower triangle.
array fold_to_lower(const array& cotangent) {
  return lower_with_half_diagonal(cotangent + adjoint(cotangent));
}

/// Takes 0 / 0 as 0, so that vectors that nothing depends on may be ill defined.
array divide_used(const array& numerator, const array& denominator) {
  return numerator /
         where(denominator == 0 && numerator == 0, scalar_like(1, denominator), denominator);
}

/// Divides entry (i, j) by values[j] - values[i], and zeroes the diagonal.
array divide_by_gaps(const array& a, const array& values) {
  return divide_used(on_diagonal(a, scalar_like(0, a), a),
                     expand_dims(values, -2) - expand_dims(values, -1));
}

void require_real_vectors(std::string_view name, const Call& call) {
  if (call.inputs[0].dtype() == complex64) {
    fail(name,
         "Complex vectors have arbitrary phases, and so no derivative; ask for values alone.");
  }
}

Derivatives solve_vjp(const Call& call, Cotangents cotangents, const InputMask& wanted) {
  const auto part = call.params.as<MatrixPart>();
  const array right = divide_by_transpose(call.inputs[0], part, cotangents[0]);
  if (!wanted[0]) return {std::nullopt, right};
  const array left = -matmul(right, adjoint(call.output()));
  return {part == whole ? left : part == lower ? tril(left) : triu(left), right};
}

Derivatives cholesky_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array& l = call.output();
  const array middle = lower_with_half_diagonal(matmul(adjoint(l), cotangents[0]));
  return {
      fold_to_lower(divide_from_right(divide_by_transpose(l, lower, middle), adjoint(l), upper))};
}

Derivatives lu_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array& packed = call.output();
  const int64_t m = packed.shape(-2);
  const int64_t n = packed.shape(-1);
  // Both factors are completed to square matrices with columns or rows of the identity.
  const array l = with_length(tril(packed, -1), -1, m) + identity(m, packed.dtype());
  const array missing = astype(arange(n, int64) >= m, packed.dtype());
  const array u = with_length(triu(packed), -2, n) + identity(n, packed.dtype()) * missing;
  const array middle =
      tril(matmul(adjoint(l), cotangents[0]), -1) + triu(matmul(cotangents[0], adjoint(u)));
  const array permuted = divide_from_right(divide_by_transpose(l, lower, middle), u, upper);
  return {take_along_axis(permuted, expand_dims(call.outputs[2], -1), -2)};
}

Derivatives qr_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array& a = call.inputs[0];
  const array& q = call.outputs[0];
  const int64_t k = q.shape(-1);
  const int64_t n = a.shape(-1);
  // Past column k, R is just Q' a.
  const array r = columns(call.outputs[1], 0, k);
  const array rest = columns(cotangents[1], k, n);
  const array dq = n > k ? cotangents[0] + matmul(columns(a, k, n), adjoint(rest)) : cotangents[0];
  const array half = lower_with_half_diagonal(matmul(r, adjoint(columns(cotangents[1], 0, k))) -
                                              matmul(adjoint(dq), q));
  const array first = divide_from_right(dq + matmul(q, half + adjoint(half)), r, upper);
  return {n > k ? concatenate({first, matmul(q, rest)}, -1) : first};
}

/// One side's singular vectors in columns, and their cotangent, both cut to k.
struct Side {
  Side(const array& all, const array& all_cotangent, int64_t k)
      : vectors(columns(all, 0, k)), cotangent(columns(all_cotangent, 0, k)) {
    // The other columns are any basis of the complement. It is taken to turn as little as it can.
    if (const int64_t count = all.shape(-1); count > k) {
      cotangent = cotangent - matmul(columns(all, k, count),
                                     matmul(adjoint(columns(all_cotangent, k, count)), vectors));
    }
  }

  /// `weights` are the values, laid along the rows or the columns.
  array rotation(const array& values, const array& weights) const {
    const array overlap = matmul(adjoint(vectors), cotangent);
    // The gaps between the values' squares, as two factors, since squares overflow or vanish.
    return divide_by_gaps(overlap - adjoint(overlap), values) *
           divide_used(weights, expand_dims(values, -2) + expand_dims(values, -1));
  }
  /// What comes from the vectors leaving their span.
  array outward(const array& values) const {
    return divide_used(cotangent - matmul(vectors, matmul(adjoint(vectors), cotangent)),
                       expand_dims(values, -2));
  }

  array vectors, cotangent;
};

Derivatives svd_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array& a = call.inputs[0];
  const array scales = expand_dims(cotangents[0], -2);
  if (cotangents.size() == 1) {
    const Arrays factors = factorize("grad", op::kSvd, a, Params::of(Vectors::thin));
    return {matmul(factors[1] * scales, factors[2])};
  }
  require_real_vectors("linalg.svd", call);
  const array& s = call.outputs[0];
  const int64_t k = s.shape(-1);
  const Side u(call.outputs[1], cotangents[1], k);
  const Side v(adjoint(call.outputs[2]), adjoint(cotangents[2]), k);
  const array turns = u.rotation(s, expand_dims(s, -2)) + v.rotation(s, expand_dims(s, -1));
  array result = chain(u.vectors, on_diagonal(turns, scales, turns), adjoint(v.vectors));
  if (a.shape(-2) > k) result = result + matmul(u.outward(s), adjoint(v.vectors));
  if (a.shape(-1) > k) result = result + matmul(u.vectors, adjoint(v.outward(s)));
  return {result};
}

Derivatives eigh_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array scales = expand_dims(cotangents[0], -2);
  if (cotangents.size() == 1) {
    const array v = factorize("grad", op::kEigh, call.inputs[0], Params::of(Vectors::full))[1];
    return {fold_to_lower(matmul(v * scales, adjoint(v)))};
  }
  require_real_vectors("linalg.eigh", call);
  const array& v = call.outputs[1];
  const array turns = divide_by_gaps(matmul(adjoint(v), cotangents[1]), call.outputs[0]);
  return {fold_to_lower(chain(v, on_diagonal(turns, scales, turns), adjoint(v)))};
}

/// For changes that keep the rank (Golub and Pereyra, 1973).
Derivatives pseudo_inverse_vjp(const Call& call, Cotangents cotangents, const InputMask&) {
  const array& a = call.inputs[0];
  const array& p = call.output();
  const array turned = adjoint(cotangents[0]);
  const array left = chain(turned, p, adjoint(p));
  const array right = chain(adjoint(p), p, turned);
  return {
      left - chain(a, p, left) + right - matmul(right, matmul(p, a)) - adjoint(chain(p, turned, p)),
      std::nullopt};
}

Arrays factorization_vmap(const Call& call, const Batch& batch) {
  return factorize("vmap", call.op, batch.inputs[0], call.params);
}

Arrays pair_vmap(const Call& call, const Batch& batch) {
  return {call.reapply({batch.full(0), batch.full(1)})};
}

const RegisterRules kRules[] = {
    {op::kSolve, {.infer = solve_infer, .arity = {2}, .vjp = solve_vjp, .vmap = pair_vmap}},
    {op::kPseudoInverse,
     {.infer = pseudo_inverse_infer, .arity = {2}, .vjp = pseudo_inverse_vjp, .vmap = pair_vmap}},
    {op::kCholesky,
     {.infer = factorization_infer, .vjp = cholesky_vjp, .vmap = factorization_vmap}},
    {op::kLu, {.infer = factorization_infer, .vjp = lu_vjp, .vmap = factorization_vmap}},
    {op::kQr, {.infer = factorization_infer, .vjp = qr_vjp, .vmap = factorization_vmap}},
    {op::kSvd, {.infer = factorization_infer, .vjp = svd_vjp, .vmap = factorization_vmap}},
    {op::kEigh, {.infer = factorization_infer, .vjp = eigh_vjp, .vmap = factorization_vmap}},
    {op::kEig, {.infer = factorization_infer, .vmap = factorization_vmap}},
};

}  // namespace
}  // namespace brazen::linalg
