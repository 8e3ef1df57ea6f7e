// Products of chosen matrices, and over chosen parts of the inner axis.

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/matmul.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/ops/matmul.h"
#include "ops/dense/matmul.h"

namespace brazen {
namespace {

void require_integers(std::string_view op, std::string_view what, const array& a) {
  if (!is_integer(a.dtype())) fail(op, what, " must be integers, but have dtype ", a.dtype(), ".");
}

/// The matrices of `a` along one axis.
array as_stack(const array& a) { return a.ndim() == 2 ? expand_dims(a, 0) : flatten(a, 0, -3); }

array indices_or_all(const OptionalArray& indices, const array& a) {
  if (indices) {
    require_integers("gather_mm", "The indices", *indices);
    return *indices;
  }
  const Shape batch = dims(a.shape(), 0, -2);
  return reshape(arange(product(batch), int64), batch);
}

/// The cotangent of b. The rows that met each of its matrices are brought together, so that their
/// sum is one segment of one product, and no matrix is stored for each pair.
array right_cotangent(const Call& call, const array& cotangent) {
  const array& a = call.inputs[0];
  const int64_t count = call.inputs[1].shape(0);
  const Shape batch = dims(cotangent.shape(), 0, -2);
  const array lefts = flatten(broadcast_to(call.inputs[2], batch));
  // Counts from 1, so that the indices that are out of range, which read 0, sort first.
  const array rights =
      take(arange_int(1, count + 1, 1, int64), flatten(broadcast_to(call.inputs[3], batch)));
  const array order = argsort(rights);
  const array ends =
      astype(searchsorted(take(rights, order), arange(count + 1, int64), "right"), int64) *
      a.shape(1);
  const array segments =
      stack({slice_axis(ends, 0, 0, count), slice_axis(ends, 0, 1, count + 1)}, 1);
  const array rows = flatten(take(a, take(lefts, order), 0), 0, 1);
  const array cotangent_rows = flatten(take(as_stack(cotangent), order, 0), 0, 1);
  return segmented_mm(matrix_transpose(rows), cotangent_rows, segments);
}

Derivatives gather_mm_vjp(const Call& call, std::span<const array> cotangents,
                          const InputMask& wanted) {
  const array& cotangent = cotangents[0];
  Derivatives result(4);
  if (cotangent.size() == 0 || call.inputs[0].size() == 0 || call.inputs[1].size() == 0) {
    return result;
  }
  if (wanted[0]) {
    const array each =
        gather_mm(cotangent, matrix_transpose(call.inputs[1]), std::nullopt, call.inputs[3]);
    const array lefts = broadcast_to(call.inputs[2], dims(cotangent.shape(), 0, -2));
    result[0] = scatter_add(zeros_like(call.inputs[0]), {lefts}, expand_dims(each, -3), {0});
  }
  if (wanted[1]) result[1] = right_cotangent(call, cotangent);
  return result;
}

Derivatives segmented_mm_vjp(const Call& call, std::span<const array> cotangents,
                             const InputMask& wanted) {
  const array& a = call.inputs[0];
  const array& b = call.inputs[1];
  // Segments may overlap, so each gives a whole cotangent that is zero outside it.
  const array inner = arange(a.shape(1), int64);
  const array bounds = astype(expand_dims(call.inputs[2], -2), int64);
  const array inside =
      inner >= slice_axis(bounds, -1, 0, 1) && inner < slice_axis(bounds, -1, 1, 2);
  const array zero = scalar_like(0, a);
  Derivatives result(3);
  if (wanted[0]) result[0] = where(inside, matmul(cotangents[0], matrix_transpose(b)), zero);
  if (wanted[1]) {
    result[1] = where(matrix_transpose(inside), matmul(matrix_transpose(a), cotangents[0]), zero);
  }
  return result;
}

const RegisterRules kGatherMm(op::kGatherMm, {.vjp = gather_mm_vjp, .jvp = multilinear_jvp});
const RegisterRules kSegmentedMm(op::kSegmentedMm,
                                 {.vjp = segmented_mm_vjp, .jvp = multilinear_jvp});

}  // namespace

array gather_mm(const array& a, const array& b, const OptionalArray& lhs_indices,
                const OptionalArray& rhs_indices, bool /*sorted_indices*/) {
  if (!lhs_indices && !rhs_indices) return matmul(a, b);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Factors factors("gather_mm", a, b, dtype, DtypeCategory::floating);
  const array lefts = indices_or_all(lhs_indices, factors.a);
  const array rights = indices_or_all(rhs_indices, factors.b);
  const Shape shape = join(broadcast_shapes("gather_mm", lefts.shape(), rights.shape()),
                           {factors.a.shape(-2), factors.b.shape(-1)});
  return factors.restore(make_node(op::kGatherMm, shape, dtype,
                                   {as_stack(factors.a), as_stack(factors.b), lefts, rights}));
}

array segmented_mm(const array& a, const array& b, const array& segments) {
  if (a.ndim() != 2 || b.ndim() != 2) {
    fail("segmented_mm", "Both inputs must be matrices, but their shapes are ", a.shape(), " and ",
         b.shape(), ".");
  }
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Factors factors("segmented_mm", a, b, dtype, DtypeCategory::floating);
  require_integers("segmented_mm", "The segments", segments);
  if (segments.ndim() == 0 || segments.shape(-1) != 2) {
    fail("segmented_mm", "The segments must have shape (..., 2), but have ", segments.shape(), ".");
  }
  return make_node(op::kSegmentedMm, join(dims(segments.shape(), 0, -1), {a.shape(0), b.shape(1)}),
                   dtype, {factors.a, factors.b, segments});
}

}  // namespace brazen
