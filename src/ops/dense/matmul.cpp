#include "brazen/matmul.h"

#include <algorithm>

#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/matmul.h"
#include "core/ops/shape.h"
#include "ops/dense/matmul.h"

namespace brazen {
namespace {

[[noreturn]] void refuse_shapes(std::string_view op, const Shape& a, const Shape& b) {
  fail(op, "Cannot multiply shapes ", a, " and ", b, ": the inner lengths differ.");
}

}  // namespace

Factors::Factors(std::string_view op, const array& left, const array& right, Dtype dtype,
                 bool reads_halves)
    : a(left), b(right), left_is_vector(left.ndim() == 1), right_is_vector(right.ndim() == 1) {
  const Shape& first = free_shape(left);
  const Shape& second = free_shape(right);
  if (first.empty() || second.empty()) {
    fail(op, "Both inputs need at least one axis, but their shapes are ", first, " and ", second,
         ".");
  }
  // The op's rule would show a vector as the matrix that stands for it.
  if ((left_is_vector || right_is_vector) &&
      first.back() != second[right_is_vector ? 0 : second.size() - 2]) {
    refuse_shapes(op, first, second);
  }
  const auto promoted = [&](const array& factor) {
    const bool as_it_is = reads_halves && dtype == float32 && is_half(factor.dtype());
    return as_it_is ? factor : astype(factor, dtype);
  };
  a = promoted(left_is_vector ? expand_dims(left, 0) : left);
  b = promoted(right_is_vector ? expand_dims(right, 1) : right);
}

array Factors::restore(const array& result) const {
  const array rows = left_is_vector ? squeeze(result, -2) : result;
  return right_is_vector ? squeeze(rows, -1) : rows;
}

Shape product_shape(std::string_view op, const Shape& a, const Shape& b) {
  if (a.size() < 2 || b.size() < 2 || a.back() != b[b.size() - 2]) refuse_shapes(op, a, b);
  Shape shape = broadcast_shapes(op, dims(a, 0, -2), dims(b, 0, -2));
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return shape;
}

void require_factors(const Inference& in, int count, Dtype dtype, DtypeCategory category) {
  if (!issubdtype(dtype, category)) {
    fail(in.name, "Cannot multiply in ", dtype, "; convert the inputs to a floating dtype.");
  }
  require_dtype(in, 0, count, dtype);
}

Derivatives multilinear_jvp(const Call& call, const Derivatives& tangents) {
  OptionalArray total;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i] || !is_inexact(call.inputs[i].dtype())) continue;
    Inputs inputs(call.inputs.begin(), call.inputs.end());
    inputs[i] = *tangents[i];
    const array term = call.reapply(std::move(inputs));
    total = total ? *total + term : term;
  }
  return {total};
}

Arrays batched_product_vmap(const Call& call, const Batch& batch) {
  const int ndim = call.output().ndim();
  Inputs inputs;
  for (int i = 0; i < std::ssize(batch.inputs); ++i) inputs.push_back(batch.aligned(i, ndim));
  // Only the two factors give the product its batch axes.
  if (!batch.batched[0] && !batch.batched[1]) {
    inputs[0] = broadcast_to(inputs[0], join({batch.size}, dims(inputs[0].shape(), 1)));
  }
  return {call.reapply(std::move(inputs))};
}

namespace {

void require_addend(std::string_view op, const Shape& c, const Shape& product) {
  if (!broadcasts_to(c, product)) {
    fail(op, "Cannot broadcast c, of shape ", c, ", to the product's shape ", product, ".");
  }
}

Specs matmul_infer(const Inference& in) {
  in.params.as<op::MatmulParams>();
  const Dtype dtype = in.requested.dtype;
  Specs results(product_shape(in.name, in.shape(0), in.shape(1)), dtype);
  bool mixes = is_narrow_float(dtype);
  for (int i = 0; i < in.count(); ++i) mixes &= is_narrow_float(in.dtype(i));
  if (!mixes) require_factors(in, in.count(), dtype, DtypeCategory::inexact);
  if (in.count() > 2) require_addend(in.name, in.shape(2), results[0].shape);
  return results;
}

array make_matmul(Inputs&& inputs, Dtype dtype, double alpha, double beta = 0,
                  std::string_view op = "matmul") {
  return apply_op(op, op::kMatmul, std::move(inputs), Params::of(op::MatmulParams{alpha, beta}),
                  {{}, dtype});
}

array adjoint(const array& a) {
  return matrix_transpose(a.dtype() == complex64 ? conjugate(a) : a);
}

/// The dtype in which to compute the cotangent of one factor. It is rounded to the factor's own at
/// once, unless the other's batch axes may still have to be summed away.
Dtype cotangent_dtype(const array& factor, const array& other, const array& cotangent) {
  return other.ndim() == 2 ? factor.dtype() : promote_types(factor.dtype(), cotangent.dtype());
}

/// The cotangent of b in alpha * a b.
array right_cotangent(array a, const array& b, array cotangent, double alpha) {
  if (b.ndim() == 2 && a.ndim() > 2) {
    // One long sum over the batch, rather than a matrix for each entry and then their sum.
    a = flatten(a, 0, -2);
    cotangent = flatten(cotangent, 0, -2);
  }
  const Dtype dtype = cotangent_dtype(b, a, cotangent);
  // A layer's weight arrives transposed. Its gradient should lie in memory as the weight does.
  if (b.node()->op == &op::kTranspose && b.dtype() != complex64) {
    return matrix_transpose(make_matmul({matrix_transpose(cotangent), a}, dtype, alpha));
  }
  return make_matmul({adjoint(a), cotangent}, dtype, alpha);
}

Derivatives matmul_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& wanted) {
  const auto [alpha, beta] = call.params.as<op::MatmulParams>();
  const array& cotangent = cotangents[0];
  Derivatives result(call.inputs.size());
  const array& a = call.inputs[0];
  const array& b = call.inputs[1];
  if (wanted[0]) {
    result[0] = make_matmul({cotangent, adjoint(b)}, cotangent_dtype(a, b, cotangent), alpha);
  }
  if (wanted[1]) result[1] = right_cotangent(a, b, cotangent, alpha);
  if (result.size() > 2 && wanted[2]) result[2] = beta == 1 ? cotangent : cotangent * beta;
  return result;
}

Derivatives matmul_jvp(const Call& call, const Derivatives& tangents) {
  const auto [alpha, beta] = call.params.as<op::MatmulParams>();
  OptionalArray total;
  if (tangents.size() > 2 && tangents[2]) total = *tangents[2] * beta;
  for (const int side : {0, 1}) {
    if (!tangents[side]) continue;
    Inputs inputs{call.inputs[0], call.inputs[1]};
    inputs[side] = *tangents[side];
    if (total) inputs.push_back(*total);
    total = make_matmul(std::move(inputs), call.output().dtype(), alpha, 1);
  }
  return {total};
}

const RegisterRules kMatmul(op::kMatmul, {.infer = matmul_infer,
                                          .arity = {2, 3},
                                          .vjp = matmul_vjp,
                                          .jvp = matmul_jvp,
                                          .vmap = batched_product_vmap});

/// The axes of `a` that are not in `summed`, and then those that are, each of them normalised.
std::pair<Axes, Axes> split_axes(const array& a, const Axes& summed) {
  Axes inner;
  for (const int axis : summed) {
    if (axis < -a.ndim() || axis >= a.ndim()) {
      fail<std::out_of_range>("tensordot", "Axis ", axis, " is out of range for shape ", a.shape(),
                              ".");
    }
    inner.push_back(axis < 0 ? axis + a.ndim() : axis);
  }
  Axes outer;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const auto uses = std::ranges::count(inner, axis);
    if (uses > 1) fail("tensordot", "An axis is repeated in ", summed, ".");
    if (uses == 0) outer.push_back(axis);
  }
  return {outer, inner};
}

Shape lengths_of(const array& a, const Axes& axes) {
  Shape lengths;
  for (const int axis : axes) lengths.push_back(a.shape(axis));
  return lengths;
}

/// `a` as a matrix whose rows run over the axes `down` and whose columns run over `across`.
array as_matrix(const array& a, const Axes& down, const Axes& across) {
  Axes order = down;
  order.append(across.begin(), across.end());
  return reshape(transpose(a, order),
                 {product(lengths_of(a, down)), product(lengths_of(a, across))});
}

}  // namespace

array matmul(const array& a, const array& b) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Factors factors("matmul", a, b, dtype, true);
  return factors.restore(make_matmul({factors.a, factors.b}, dtype, 1));
}

array addmm(const array& c, const array& a, const array& b, float alpha, float beta) {
  const Dtype dtype = promote_types(c.dtype(), promote_types(a.dtype(), b.dtype()));
  const Factors factors("addmm", a, b, dtype, true);
  array addend = astype(c, dtype);
  if (factors.right_is_vector) addend = expand_dims(addend, -1);
  if (factors.left_is_vector && addend.ndim() > 0) addend = expand_dims(addend, -2);
  // As in BLAS, c is not read if beta is zero, so a NaN in it does no harm.
  Inputs inputs{factors.a, factors.b};
  if (beta != 0) inputs.push_back(addend);
  const array product = make_matmul(std::move(inputs), dtype, alpha, beta, "addmm");
  if (beta == 0) require_addend("addmm", free_shape(addend), free_shape(product));
  return factors.restore(product);
}

array inner(const array& a, const array& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return multiply(a, b);
  if (a.shape(-1) != b.shape(-1)) {
    fail("inner", "The last axes of shapes ", a.shape(), " and ", b.shape(), " differ.");
  }
  return tensordot(a, b, Axes{-1}, Axes{-1});
}

array outer(const array& a, const array& b) {
  return multiply(expand_dims(flatten(a), 1), flatten(b));
}

array tensordot(const array& a, const array& b, int axes) {
  if (axes < 0 || axes > std::min(a.ndim(), b.ndim())) {
    fail("tensordot", "Cannot sum over ", axes, " axes of shapes ", a.shape(), " and ", b.shape(),
         ".");
  }
  Axes axes_a;
  Axes axes_b;
  for (int i = 0; i < axes; ++i) {
    axes_a.push_back(i - axes);
    axes_b.push_back(i);
  }
  return tensordot(a, b, axes_a, axes_b);
}

array tensordot(const array& a, const array& b, const Axes& axes_a, const Axes& axes_b) {
  const auto [outer_a, inner_a] = split_axes(a, axes_a);
  const auto [outer_b, inner_b] = split_axes(b, axes_b);
  if (!(lengths_of(a, inner_a) == lengths_of(b, inner_b))) {
    fail("tensordot", "Axes ", axes_a, " of shape ", a.shape(), " do not match axes ", axes_b,
         " of shape ", b.shape(), ".");
  }
  return reshape(matmul(as_matrix(a, outer_a, inner_a), as_matrix(b, inner_b, outer_b)),
                 join(lengths_of(a, outer_a), lengths_of(b, outer_b)));
}

}  // namespace brazen
