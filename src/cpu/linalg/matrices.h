#pragma once

// What the kernels that call LAPACK share.

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "core/runtime/backend.h"
#include "cpu/linalg/lapack.h"

namespace brazen::cpu {

/// A batch of matrices in column-major memory of its own, for LAPACK to overwrite.
struct Matrices {
  /// Uninitialised.
  Matrices(const Shape& shape, Dtype dtype);
  /// A copy of the elements.
  explicit Matrices(const Tensor& source);

  template <class T>
  T* at(int64_t index) const {
    return tensor.as<T>() + index * rows * columns;
  }
  /// Copies as many of the first rows and columns as `destination` has.
  void copy_to(const Tensor& destination) const;

  Tensor tensor;
  int64_t rows, columns, count;
};

/// Allocates all of a task's outputs.
void allocate_factors(Task& task);

/// Calls `body(i)` for each matrix, on the pool.
void for_each_matrix(const Matrices& matrices, const std::function<void(int64_t)>& body);

/// Calls the template lambda `visitor` with float or double.
template <class Visitor>
void visit_real(Dtype dtype, const Visitor& visitor) {
  dtype == float64 ? visitor.template operator()<double>() : visitor.template operator()<float>();
}

/// Calls `routine(work, length)` to ask how much workspace it wants, and again with that much.
template <class T, class Call>
int with_workspace(const Call& routine) {
  T wanted{};
  routine(&wanted, int64_t{-1});
  // A float may have rounded the length down.
  const auto length = static_cast<int64_t>(std::real(wanted) * (1 + 0x1p-22)) + 1;
  const Scratch<T> work(length);
  return routine(work.data(), length);
}

template <class T>
bool is_finite(T value) {
  return std::isfinite(std::real(value)) && std::isfinite(std::imag(value));
}

template <class T>
bool lower_triangle_is_finite(const T* matrix, int64_t n) {
  for (int64_t j = 0; j < n; ++j) {
    if (!std::all_of(matrix + j * n + j, matrix + (j + 1) * n, is_finite<T>)) return false;
  }
  return true;
}

/// Throws std::runtime_error with "[op] Matrix 2 of 4 problem."
[[noreturn]] void reject_matrix(std::string_view op, const Matrices& matrices, int64_t index,
                                std::string_view problem);

}  // namespace brazen::cpu
