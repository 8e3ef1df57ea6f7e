#include "core/ops/hadamard.h"

#include <array>
#include <bit>
#include <cmath>

#include "brazen/elementwise.h"
#include "brazen/matmul.h"
#include "brazen/matrix.h"
#include "brazen/shape.h"
#include "ops/rules.h"

namespace brazen {
namespace {

constexpr std::string_view kName = "hadamard_transform";

Specs hadamard_infer(const Inference& in) {
  in.params.as<op::HadamardParams>();
  require_float_rows(in);
  if (!std::has_single_bit(static_cast<uint64_t>(in.shape(0).back()))) {
    fail(in.name, "The last axis of shape ", in.shape(0), " is not a power of two.");
  }
  return like_first_input(in);
}

/// The matrix is symmetric, so the op is its own transpose.
Derivatives hadamard_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  return {call.reapply({cotangents[0]})};
}

const RegisterRules kHadamard(op::kHadamard, {.infer = hadamard_infer,
                                              .vjp = hadamard_vjp,
                                              .vmap = leading_axes_vmap,
                                              .linear_inputs = 1});

array walsh(const array& a, double scale) {
  return apply_op(kName, op::kHadamard, {a}, Params::of(op::HadamardParams{scale}));
}

/// Paley's second construction, from the squares modulo 5.
bool is_plus_in_order_12(int64_t row, int64_t column) {
  const int64_t i = row / 2;
  const int64_t j = column / 2;
  if (i == j) return row % 2 == 0 && column % 2 == 0;
  const int64_t distance = std::abs(i - j);
  const bool is_square = i == 0 || j == 0 || distance == 1 || distance == 4;
  return is_square != (row % 2 == 1 && column % 2 == 1);
}

/// Williamson's construction: four circulant blocks, given by their first rows, laid out like the
/// matrix of a quaternion.
using Circulants = std::array<std::string_view, 4>;
constexpr Circulants kOrder20 = {"+----", "+----", "++--+", "+-++-"};
constexpr Circulants kOrder28 = {"+------", "++----+", "+-+--+-", "+--++--"};

bool is_plus_in(const Circulants& blocks, int64_t row, int64_t column) {
  constexpr Circulants kBlockSigns = {"++++", "-+-+", "-++-", "--++"};
  const int64_t n = std::ssize(blocks[0]);
  return blocks[(row / n) ^ (column / n)][(column % n - row % n + n) % n] ==
         kBlockSigns[row / n][column / n];
}

/// Hadamard matrices of these orders are not unique. Rotated weights need MLX's, which these are.
array small_matrix(int64_t order) {
  std::vector<float> entries;
  for (int64_t row = 0; row < order; ++row) {
    for (int64_t column = 0; column < order; ++column) {
      const bool plus = order == 12 ? is_plus_in_order_12(row, column)
                                    : is_plus_in(order == 20 ? kOrder20 : kOrder28, row, column);
      entries.push_back(plus ? 1 : -1);
    }
  }
  return {entries, {order, order}};
}

}  // namespace

array hadamard_transform(const array& a, std::optional<double> scale) {
  if (a.size() == 0) fail(kName, "The input must not be empty, but its shape is ", a.shape(), ".");
  if (a.itemsize() == 8 && is_inexact(a.dtype())) {
    fail(kName, "Cannot transform ", a.dtype(), "; convert the input to float32.");
  }
  const Dtype dtype = at_least_float(a.dtype());
  const int64_t n = a.ndim() == 0 ? 1 : a.shape(-1);
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(n)));
  if (n == 1) return astype(a, dtype) * factor;
  if (std::has_single_bit(static_cast<uint64_t>(n))) return walsh(astype(a, dtype), factor);
  for (const int64_t order : {12, 20, 28}) {
    if (n % order != 0 || !std::has_single_bit(static_cast<uint64_t>(n / order))) continue;
    const array blocks = walsh(unflatten(astype(a, float32), -1, {order, n / order}), factor);
    return astype(reshape(matmul(small_matrix(order), blocks), a.shape()), dtype);
  }
  fail(kName, "The last axis has length ", n,
       ", which is not 1, 12, 20 or 28 times a power of two.");
}

}  // namespace brazen
