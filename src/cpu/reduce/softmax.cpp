// Softmax and logsumexp along rows. Each stretch of a row is read from memory once, for its peak,
// and then from the cache; threads share the stretches, so that one long row is quick too.

#include <algorithm>
#include <cmath>

#include "core/ops/reduce.h"
#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/dense/patches.h"
#include "cpu/reduce/reduce.h"

namespace brazen::cpu {
namespace {

/// The exponentials of every stretch of every row.
class Measurements {
 public:
  explicit Measurements(const Tensor& rows)
      : stretches_(ceil_div(rows.dim(-1), kSoftmaxStretch)),
        parts_(rows.size() / rows.dim(-1) * stretches_) {
    const auto measure = softmax_loops()[rows.dtype].measure;
    for_each_patch(rows, rows.strides, {rows.ndim() - 1, kSoftmaxStretch}, [&](const Patch& patch) {
      parts_[patch.number] = measure(patch.source, patch.length);
    });
  }

  int64_t stretches() const { return stretches_; }

  Exponentials of_row(int64_t row) const {
    const std::span parts(&parts_[row * stretches_], stretches_);
    if (stretches_ == 1) return parts[0];
    const float peak = std::ranges::max(parts, {}, &Exponentials::peak).peak;
    double total = 0;
    for (const Exponentials& part : parts) {
      total += part.total * std::exp(double{part.peak} - shift_for(peak));
    }
    return {peak, static_cast<float>(total)};
  }

 private:
  int64_t stretches_;
  Scratch<Exponentials> parts_;
};

void softmax_kernel(Task& task) {
  softmax(task.input(0), task.donate(0) ? task.output() : task.allocate());
}

void logsumexp_kernel(Task& task) {
  task.alias(converted(logsumexp(task.input(0), task.output().shape), task.output().dtype));
}

const RegisterKernel kSoftmax(op::kSoftmax, DeviceType::cpu, softmax_kernel);
const RegisterKernel kLogSumExp(op::kLogSumExp, DeviceType::cpu, logsumexp_kernel);

}  // namespace

void softmax(const Tensor& input, const Tensor& output) {
  const Tensor rows = with_dense_rows(input);
  const SoftmaxLoops& loops = softmax_loops()[rows.dtype];
  const Cut cut{rows.ndim() - 1, kSoftmaxStretch};
  Strides strides = row_major_strides(rows.shape);
  strides.back() = kSoftmaxStretch;
  const auto out_of = [&](const Patch& patch) {
    return output.data + patch.target * output.itemsize();
  };
  if (rows.dim(-1) <= kSoftmaxStretch) {
    return for_each_patch(rows, strides, cut, [&](const Patch& patch) {
      loops.softmax(out_of(patch), patch.source, patch.length);
    });
  }

  const Measurements measured(rows);
  const int64_t count = rows.size() / rows.dim(-1);
  const Scratch<Exponentials> wholes(count);
  for (int64_t row = 0; row < count; ++row) wholes[row] = measured.of_row(row);
  for_each_patch(rows, strides, cut, [&](const Patch& patch) {
    const auto [peak, total] = wholes[patch.number / measured.stretches()];
    loops.weigh(out_of(patch), patch.source, patch.length, peak,
                std::isfinite(peak) ? 1 / total : NAN);
  });
}

Tensor logsumexp(const Tensor& input, const Shape& shape) {
  const Measurements measured(with_dense_rows(input));
  Tensor results = Tensor::empty(shape, float32);
  // A logarithm costs about as much as this many cheap elements.
  constexpr int64_t kLogCost = 32;
  parallel_for(results.size(), grain_for(kLogCost * measured.stretches()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t row = begin; row < end; ++row) {
                   const auto [peak, total] = measured.of_row(row);
                   results.as<float>()[row] = shift_for(peak) + std::log(total);
                 }
               });
  return results;
}

}  // namespace brazen::cpu
