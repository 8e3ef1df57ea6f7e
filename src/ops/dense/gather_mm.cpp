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

/// What the two ops ask of their factors, which have `ndim` axes. Gives one product's shape.
Shape matrix_shape(const Inference& in, int ndim) {
  const Shape &a = in.shape(0), &b = in.shape(1);
  if (in.ndim(0) != ndim || in.ndim(1) != ndim) {
    fail(in.name, "Both inputs must be ", ndim == 2 ? "" : "stacks of ",
         "matrices, but their shapes are ", a, " and ", b, ".");
  }
  Shape shape = product_shape(in.name, dims(a, -2), dims(b, -2));
  require_factors(in, 2, in.dtype(0), DtypeCategory::floating);
  return shape;
}

Specs gather_mm_infer(const Inference& in) {
  const Shape matrix = matrix_shape(in, 3);
  for (const int input : {2, 3}) require_integers(in.name, "The indices", in.dtype(input));
  return {join(broadcast_shapes(in.name, in.shape(2), in.shape(3)), matrix), in.dtype(0)};
}

Specs segmented_mm_infer(const Inference& in) {
  const Shape matrix = matrix_shape(in, 2);
  const Shape& segments = in.shape(2);
  require_integers(in.name, "The segments", in.dtype(2));
  if (segments.empty() || segments.back() != 2) {
    fail(in.name, "The segments must have shape (..., 2), but have ", segments, ".");
  }
  return {join(dims(segments, 0, -1), matrix), in.dtype(0)};
}

/// The matrices of `a` along one axis.
array as_stack(const array& a) { return a.ndim() == 2 ? expand_dims(a, 0) : flatten(a, 0, -3); }

array indices_or_all(const OptionalArray& indices, const array& a) {
  if (indices) return *indices;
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

const RegisterRules kGatherMm(op::kGatherMm, {.infer = gather_mm_infer,
                                              .arity = {4},
                                              .vjp = gather_mm_vjp,
                                              .jvp = multilinear_jvp});
const RegisterRules kSegmentedMm(op::kSegmentedMm, {.infer = segmented_mm_infer,
                                                    .arity = {3},
                                                    .vjp = segmented_mm_vjp,
                                                    .jvp = multilinear_jvp});

}  // namespace

array gather_mm(const array& a, const array& b, const OptionalArray& lhs_indices,
                const OptionalArray& rhs_indices, bool /*sorted_indices*/) {
  if (!lhs_indices && !rhs_indices) return matmul(a, b);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Factors factors("gather_mm", a, b, dtype);
  const array lefts = indices_or_all(lhs_indices, factors.a);
  const array rights = indices_or_all(rhs_indices, factors.b);
  return factors.restore(apply_op("gather_mm", op::kGatherMm,
                                  {as_stack(factors.a), as_stack(factors.b), lefts, rights}));
}

array segmented_mm(const array& a, const array& b, const array& segments) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  return apply_op("segmented_mm", op::kSegmentedMm, {astype(a, dtype), astype(b, dtype), segments});
}

}  // namespace brazen
