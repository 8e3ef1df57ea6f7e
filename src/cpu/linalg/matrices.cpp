#include "cpu/linalg/matrices.h"

#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {

Matrices::Matrices(const Shape& shape, Dtype dtype)
    : tensor(Tensor::empty(shape, dtype)),
      rows(tensor.dim(-2)),
      columns(tensor.dim(-1)),
      count(product(dims(shape, 0, -2))) {
  lapack::checked_count(rows * columns);
  tensor.strides = join(dims(tensor.strides, 0, -2), {1, rows});
}

Matrices::Matrices(const Tensor& source) : Matrices(source.shape, source.dtype) {
  if (source.size() > 0) copy(source, tensor);
}

void Matrices::copy_to(const Tensor& destination) const {
  if (destination.size() > 0) copy(tensor.view(destination.shape, tensor.strides), destination);
}

void allocate_factors(Task& task) {
  for (int i = 0; i < task.output_count(); ++i) task.allocate(i);
}

void for_each_matrix(const Matrices& matrices, const std::function<void(int64_t)>& body) {
  const lapack::Session session;
  // Even the smallest call takes as long as this many cheap elements.
  constexpr int64_t kOverhead = 2048;
  const int64_t cost =
      kOverhead + matrices.rows * matrices.columns * std::min(matrices.rows, matrices.columns);
  const int64_t grain = lapack::Session::is_reentrant() ? grain_for(cost) : matrices.count;
  parallel_for(matrices.count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) between_tasks();
      body(i);
    }
  });
}

void reject_matrix(std::string_view op, const Matrices& matrices, int64_t index,
                   std::string_view problem) {
  fail<std::runtime_error>(
      op, matrices.count > 1 ? cat("Matrix ", index, " of ", matrices.count) : "The matrix", " ",
      problem, ".");
}

}  // namespace brazen::cpu
