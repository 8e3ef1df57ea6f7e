// Singular values and eigenvalues. These iterate, and may then hang or stop the process on input
// that is not finite, so it never reaches them.

#include "core/ops/linalg.h"
#include "cpu/copy.h"
#include "cpu/linalg/matrices.h"

namespace brazen::cpu {
namespace {

using lapack::Routine;

constexpr std::string_view kNotFinite = "has a NaN or an infinity";
constexpr std::string_view kNoConvergence = "made LAPACK's iteration fail to converge";

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, complex64_t>;
template <class T>
using Real = std::conditional_t<kIsComplex<T>, float, T>;

template <class Visitor>
void visit_inexact(Dtype dtype, const Visitor& visitor) {
  dtype == complex64 ? visitor.template operator()<complex64_t>() : visit_real(dtype, visitor);
}

template <class T>
void require_finite(std::string_view op, const Matrices& a, int64_t i) {
  if (!std::all_of(a.at<T>(i), a.at<T>(i + 1), is_finite<T>)) reject_matrix(op, a, i, kNotFinite);
}

/// The singular vectors of a matrix with no elements.
template <class T>
void fill_identities(const Tensor& out) {
  if (out.size() == 0) return;
  fill_zeros(out);
  const int64_t n = out.dim(-1);
  for (int64_t row = 0; row < out.size() / n; ++row) out.as<T>()[row * n + row % n] = 1;
}

/// A row-major matrix is the column-major form of its transpose, whose factors are the transposes
/// of ours in the other order. So LAPACK writes straight to the outputs.
template <class T>
void decompose(Task& task) {
  const auto vectors = task.params<op::Vectors>();
  const bool wanted = vectors != op::Vectors::none;
  const Tensor& input = task.input(0);
  if (input.size() == 0) {
    for (int i = 1; i < task.output_count(); ++i) fill_identities<T>(task.output(i));
    return;
  }
  const Matrices a(input.with_axis_last(input.ndim() - 2));
  const int64_t m = a.rows;
  const int64_t n = a.columns;
  const int64_t k = std::min(m, n);
  const bool full = vectors == op::Vectors::full;
  const char job = full ? 'A' : wanted ? 'S' : 'N';
  const int64_t left_columns = full ? m : k;
  const int64_t right_rows = full ? n : k;
  // These bounds on the workspace are from gesdd's manual. It adds them up in 32 bits.
  const int64_t real_work = wanted ? k * std::max(5 * k + 5, 2 * (m + n) + 1) : 7 * k;
  lapack::checked_count(real_work);
  if (full) lapack::checked_count(std::max(m * m, n * n));
  const Routine gesdd("gesdd", input.dtype);
  for_each_matrix(a, [&](int64_t i) {
    require_finite<T>("linalg.svd", a, i);
    T unused{};
    T* left = wanted ? task.output(2).as<T>() + i * m * left_columns : &unused;
    T* right = wanted ? task.output(1).as<T>() + i * right_rows * n : &unused;
    const Scratch<int> integers(8 * k);
    const Scratch<float> reals(kIsComplex<T> ? real_work : 1);
    const int info = with_workspace<T>([&](T* work, int64_t length) {
      const auto call = [&](auto... more) {
        return gesdd(job, m, n, a.at<T>(i), m, task.output(0).as<Real<T>>() + i * k, left, m, right,
                     right_rows, work, length, more...);
      };
      return kIsComplex<T> ? call(reals.data(), integers.data()) : call(integers.data());
    });
    if (info > 0) reject_matrix("linalg.svd", a, i, kNoConvergence);
  });
}

void svd_kernel(Task& task) {
  allocate_factors(task);
  visit_inexact(task.input(0).dtype, [&]<class T>() { decompose<T>(task); });
}

void eigh_kernel(Task& task) {
  allocate_factors(task);
  const Matrices a(task.input(0));
  const int64_t n = a.rows;
  const bool wanted = task.output_count() > 1;
  // These lengths are from the routines' manuals.
  const int64_t real_count = lapack::checked_count(wanted ? 2 * n * n + 6 * n + 1 : n);
  const int64_t integer_count = 5 * n + 3;
  const Routine routine(a.tensor.dtype == complex64 ? "heevd" : "syevd", a.tensor.dtype);
  visit_inexact(a.tensor.dtype, [&]<class T>() {
    for_each_matrix(a, [&](int64_t i) {
      if (!lower_triangle_is_finite(a.at<T>(i), n)) reject_matrix("linalg.eigh", a, i, kNotFinite);
      const Scratch<int> integers(integer_count);
      const Scratch<float> reals(kIsComplex<T> ? real_count : 1);
      const int info = with_workspace<T>([&](T* work, int64_t length) {
        const auto call = [&](auto... more) {
          return routine(wanted ? 'V' : 'N', 'L', n, a.at<T>(i), n,
                         task.output(0).as<Real<T>>() + i * n, work, length, more...,
                         integers.data(), integer_count);
        };
        return kIsComplex<T> ? call(reals.data(), real_count) : call();
      });
      if (info > 0) reject_matrix("linalg.eigh", a, i, kNoConvergence);
    });
  });
  if (wanted) a.copy_to(task.output(1));
}

/// Null `vectors` are not computed. They are written in column-major order.
int general_spectrum(const Routine& geev, complex64_t* matrix, int64_t n, complex64_t* values,
                     complex64_t* vectors) {
  const Scratch<float> reals(2 * n);
  complex64_t unused;
  return with_workspace<complex64_t>([&](complex64_t* work, int64_t length) {
    return geev('N', vectors != nullptr ? 'V' : 'N', n, matrix, n, values, &unused, 1,
                vectors != nullptr ? vectors : &unused, n, work, length, reals.data());
  });
}

template <class T>
int general_spectrum(const Routine& geev, T* matrix, int64_t n, complex64_t* values,
                     complex64_t* vectors) {
  const Scratch<T> parts(2 * n);
  const Scratch<T> packed(vectors != nullptr ? n * n : 1);
  T unused{};
  const int info = with_workspace<T>([&](T* work, int64_t length) {
    return geev('N', vectors != nullptr ? 'V' : 'N', n, matrix, n, &parts[0], &parts[n], &unused, 1,
                packed.data(), n, work, length);
  });
  for (int64_t j = 0; info == 0 && j < n; ++j) {
    const T imaginary = parts[n + j];
    values[j] = complex64_t(std::complex<T>(parts[j], imaginary));
    if (vectors == nullptr) continue;
    // A conjugate pair shares two columns: the first one's real part, and its imaginary part.
    const T* first = &packed[(imaginary < 0 ? j - 1 : j) * n];
    for (int64_t row = 0; row < n; ++row) {
      const T second = imaginary == 0 ? 0 : imaginary > 0 ? first[n + row] : -first[n + row];
      vectors[j * n + row] = complex64_t(std::complex<T>(first[row], second));
    }
  }
  return info;
}

void eig_kernel(Task& task) {
  allocate_factors(task);
  const Matrices a(task.input(0));
  const bool wanted = task.output_count() > 1;
  const Matrices vectors(wanted ? a.tensor.shape : Shape{0, 0}, complex64);
  const Routine geev("geev", a.tensor.dtype);
  visit_inexact(a.tensor.dtype, [&]<class T>() {
    for_each_matrix(a, [&](int64_t i) {
      require_finite<T>("linalg.eig", a, i);
      if (general_spectrum(geev, a.at<T>(i), a.rows, task.output(0).as<complex64_t>() + i * a.rows,
                           wanted ? vectors.at<complex64_t>(i) : nullptr) > 0) {
        reject_matrix("linalg.eig", a, i, kNoConvergence);
      }
    });
  });
  if (wanted) vectors.copy_to(task.output(1));
}

const RegisterKernel kKernels[] = {
    {op::kSvd, DeviceType::cpu, svd_kernel},
    {op::kEigh, DeviceType::cpu, eigh_kernel},
    {op::kEig, DeviceType::cpu, eig_kernel},
};

}  // namespace
}  // namespace brazen::cpu
