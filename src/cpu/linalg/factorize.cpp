// Linear systems, and the Cholesky, LU and QR factorisations.

#include <limits>
#include <numeric>

#include "core/ops/linalg.h"
#include "cpu/linalg/matrices.h"

namespace brazen::cpu {
namespace {

using lapack::Routine;

void solve_kernel(Task& task) {
  const Tensor& left = task.input(0);
  const Tensor& right = task.input(1);
  const Tensor& out = task.allocate();
  const auto part = task.params<op::MatrixPart>();
  const Matrices a(left);
  const Matrices b(right);
  const int64_t n = a.rows;
  const Routine routine(part == op::MatrixPart::whole ? "gesv" : "trtrs", out.dtype);
  const Scratch<int> pivots(a.count * n);
  visit_real(out.dtype, [&]<class T>() {
    for_each_matrix(a, [&](int64_t i) {
      const int info = part == op::MatrixPart::whole
                           ? routine(n, b.columns, a.at<T>(i), n, &pivots[i * n], b.at<T>(i), n)
                           : routine(part == op::MatrixPart::upper ? 'U' : 'L', 'N', 'N', n,
                                     b.columns, a.at<T>(i), n, b.at<T>(i), n);
      if (info > 0) reject_matrix("linalg.solve", a, i, "is singular, so it has no inverse");
    });
  });
  b.copy_to(out);
}

void cholesky_kernel(Task& task) {
  allocate_factors(task);
  const Matrices a(task.input(0));
  const int64_t n = a.rows;
  const Routine potrf("potrf", a.tensor.dtype);
  visit_real(a.tensor.dtype, [&]<class T>() {
    for_each_matrix(a, [&](int64_t i) {
      T* matrix = a.at<T>(i);
      if (!lower_triangle_is_finite(matrix, n)) {
        std::fill_n(matrix, n * n, std::numeric_limits<T>::quiet_NaN());
      } else if (potrf('L', n, matrix, n) > 0) {
        reject_matrix("linalg.cholesky", a, i, "is not positive definite");
      }
      for (int64_t column = 0; column < n; ++column) std::fill_n(matrix + column * n, column, T{});
    });
  });
  a.copy_to(task.output());
}

void lu_kernel(Task& task) {
  allocate_factors(task);
  const Matrices a(task.input(0));
  const int64_t m = a.rows;
  const int64_t k = std::min(m, a.columns);
  const Routine getrf("getrf", a.tensor.dtype);
  visit_real(a.tensor.dtype, [&]<class T>() {
    for_each_matrix(a, [&](int64_t i) {
      int* pivots = task.output(1).as<int>() + i * k;
      // A singular matrix has these factors too.
      if (k > 0) getrf(m, a.columns, a.at<T>(i), m, pivots);
      // Undoing the swaps, last first, sends each row of the input to its row of L.
      uint32_t* places = task.output(2).as<uint32_t>() + i * m;
      std::iota(places, places + m, 0);
      for (int64_t row = k; row-- > 0;) std::swap(places[row], places[--pivots[row]]);
    });
  });
  a.copy_to(task.output(0));
}

void qr_kernel(Task& task) {
  allocate_factors(task);
  const Matrices a(task.input(0));
  const Matrices r(task.output(1).shape, a.tensor.dtype);
  const int64_t m = a.rows;
  const int64_t k = r.rows;
  const Routine geqrf("geqrf", a.tensor.dtype);
  const Routine orgqr("orgqr", a.tensor.dtype);
  visit_real(a.tensor.dtype, [&]<class T>() {
    const Scratch<T> scales(a.count * k);
    for_each_matrix(a, [&](int64_t i) {
      T* matrix = a.at<T>(i);
      with_workspace<T>([&](T* work, int64_t length) {
        return geqrf(m, a.columns, matrix, m, &scales[i * k], work, length);
      });
      for (int64_t column = 0; column < a.columns; ++column) {
        T* to = r.at<T>(i) + column * k;
        std::fill(std::copy_n(matrix + column * m, std::min(column + 1, k), to), to + k, T{});
      }
      with_workspace<T>([&](T* work, int64_t length) {
        return orgqr(m, k, k, matrix, m, &scales[i * k], work, length);
      });
    });
  });
  a.copy_to(task.output(0));
  r.copy_to(task.output(1));
}

void pseudo_inverse_kernel(Task& task) { task.alias(task.input(1)); }

const RegisterKernel kKernels[] = {
    {op::kSolve, DeviceType::cpu, solve_kernel}, {op::kCholesky, DeviceType::cpu, cholesky_kernel},
    {op::kLu, DeviceType::cpu, lu_kernel},       {op::kQr, DeviceType::cpu, qr_kernel},
    {op::kPseudoInverse, pseudo_inverse_kernel},
};

}  // namespace
}  // namespace brazen::cpu
