// The types of the ops of linear algebra.

#include <algorithm>

#include "ops/linalg/factorize.h"

namespace brazen::linalg {
namespace {

using op::MatrixPart;
using op::Vectors;

void check_matrices(std::string_view name, const Shape& shape, Dtype dtype, bool square,
                    bool takes_complex) {
  if (dtype != float32 && dtype != float64 && (dtype != complex64 || !takes_complex)) {
    fail(name, "The dtype must be float32", takes_complex ? ", complex64" : "",
         " or float64, but it is ", dtype, ".");
  }
  if (shape.size() < 2) fail(name, "The shape ", shape, " has fewer than two axes.");
  if (square && shape.back() != shape[shape.size() - 2]) {
    fail(name, "The matrices must be square, but the shape is ", shape, ".");
  }
}

/// The kernel would say so too, but only after gigabytes of input had been computed.
void require_countable(std::string_view name, const Shape& shape) {
  if (product(shape) > 0 && product(dims(shape, -2)) > INT32_MAX) {
    fail<std::runtime_error>(name, "The shape ", shape, " is too large: LAPACK takes matrices of ",
                             "at most ", INT32_MAX, " elements.");
  }
}

Specs factors_of(const Inference& in) {
  const Shape& shape = in.shape(0);
  const Dtype dtype = in.dtype(0);
  const Op* const op = &in.op;
  const bool is_eigen = op == &op::kEig || op == &op::kEigh;
  check_matrices(in.name, shape, dtype, is_eigen || op == &op::kCholesky,
                 is_eigen || op == &op::kSvd);
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = std::min(m, n);
  const auto each = [&](const Shape& own, Dtype type) {
    Spec spec{join(dims(shape, 0, -2), own), type};
    checked_size(in.name, spec.shape);
    return spec;
  };
  if (op == &op::kCholesky) return like_first_input(in);
  if (op == &op::kLu) return {in.spec(0), each({k}, uint32), each({m}, uint32)};
  if (op == &op::kQr) return {each({m, k}, dtype), each({k, n}, dtype)};

  const Spec values = each({k}, op == &op::kEig ? complex64 : dtype == float64 ? float64 : float32);
  const auto vectors = in.params.as<Vectors>();
  require_choice(in, "The choice of vectors", vectors, Vectors::none, Vectors::full);
  if (vectors == Vectors::none) return {values};
  if (is_eigen) return {values, {shape, op == &op::kEig ? complex64 : dtype}};
  const bool full = vectors == Vectors::full;
  return {values, each({m, full ? m : k}, dtype), each({full ? n : k, n}, dtype)};
}

}  // namespace

void check_system(std::string_view name, const Shape& a, const Shape& b, Dtype dtype) {
  check_matrices(name, a, dtype, true, false);
  if (b.size() < 2 || b[b.size() - 2] != a.back()) {
    fail(name, "The right side, of shape ", b, ", does not suit matrices of shape ", a, ".");
  }
}

Specs factorization_infer(const Inference& in) {
  Specs factors = factors_of(in);
  require_countable(in.name, in.shape(0));
  for (const Spec& factor : factors) {
    if (std::ssize(factor.shape) == in.ndim(0)) require_countable(in.name, factor.shape);
  }
  return factors;
}

Specs solve_infer(const Inference& in) {
  const Shape &a = in.shape(0), &b = in.shape(1);
  require_choice(in, "The part", in.params.as<MatrixPart>(), MatrixPart::whole, MatrixPart::upper);
  check_system(in.name, a, b, in.dtype(0));
  require_spec(in, 1, join(dims(a, 0, -2), dims(b, -2)), in.dtype(0));
  for (const Shape& matrices : {a, b}) require_countable(in.name, matrices);
  return {b, in.dtype(0)};
}

Specs pseudo_inverse_infer(const Inference& in) {
  Shape turned = in.shape(0);
  if (turned.size() < 2 || (in.dtype(0) != float32 && in.dtype(0) != float64)) {
    fail(in.name, "Cannot invert ", in.dtype(0), " of shape ", turned, ".");
  }
  std::swap(turned.back(), turned[turned.size() - 2]);
  require_spec(in, 1, turned, in.dtype(0));
  return {turned, in.dtype(0)};
}

}  // namespace brazen::linalg
