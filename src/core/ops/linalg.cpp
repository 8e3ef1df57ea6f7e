#include "core/ops/linalg.h"

#include <algorithm>

#include "core/layout.h"

namespace brazen::op {
namespace {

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

}  // namespace

std::vector<Spec> factorization_outputs(std::string_view name, const Op& op, const Params& params,
                                        const Shape& shape, Dtype dtype) {
  const bool is_eigen = &op == &kEig || &op == &kEigh;
  check_matrices(name, shape, dtype, is_eigen || &op == &kCholesky, is_eigen || &op == &kSvd);
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = std::min(m, n);
  const auto each = [&](const Shape& own, Dtype type) {
    Spec spec{join(dims(shape, 0, -2), own), type};
    checked_size(name, spec.shape);
    return spec;
  };
  if (&op == &kCholesky) return {{shape, dtype}};
  if (&op == &kLu) return {{shape, dtype}, each({k}, uint32), each({m}, uint32)};
  if (&op == &kQr) return {each({m, k}, dtype), each({k, n}, dtype)};

  const Spec values = each({k}, &op == &kEig ? complex64 : dtype == float64 ? float64 : float32);
  const auto vectors = params.as<Vectors>();
  if (vectors == Vectors::none) return {values};
  if (is_eigen) return {values, {shape, &op == &kEig ? complex64 : dtype}};
  const bool full = vectors == Vectors::full;
  return {values, each({m, full ? m : k}, dtype), each({full ? n : k, n}, dtype)};
}

void check_system(std::string_view name, const Shape& a, const Shape& b, Dtype dtype) {
  check_matrices(name, a, dtype, true, false);
  if (b.size() < 2 || b[b.size() - 2] != a.back()) {
    fail(name, "The right side, of shape ", b, ", does not suit matrices of shape ", a, ".");
  }
}

}  // namespace brazen::op
