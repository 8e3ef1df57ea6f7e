// The kernels of the fused ops that work a row at a time.

#include "core/ops/fast.h"

#include <cmath>
#include <cstring>
#include <numbers>

#include "core/integers.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/fast_kernels.h"
#include "cpu/pool.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

/// The rows along a tensor's last axis, each dense.
class DenseRows {
 public:
  explicit DenseRows(const Tensor& tensor) : tensor_(with_dense_rows(tensor)) {}

  const std::byte* operator[](int64_t row) const {
    const std::span<const int64_t> outer(tensor_.shape.data(), tensor_.shape.size() - 1);
    return tensor_.data + offset_of(row, outer, tensor_.strides) * tensor_.itemsize();
  }

 private:
  Tensor tensor_;
};

/// Calls `body(row, output_row)` for each row of a row-major output.
template <class Body>
void for_each_row(const Tensor& out, const Body& body) {
  const int64_t length = out.dim(-1);
  parallel_for(out.size() / length, grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row, out.data + row * length * out.itemsize());
  });
}

/// An input that is one row, or nothing.
Tensor optional_row(const Task& task, bool present, int input) {
  return present ? with_dense_rows(task.input(input)) : Tensor{};
}

Norm norm_of(const Task& task, const Tensor& weight, const Tensor& bias) {
  const auto params = task.params<op::NormParams>();
  return {task.output().dtype,  task.output().dim(-1), static_cast<float>(params.eps),
          params.centered != 0, weight.data,           bias.data};
}

void norm_kernel(Task& task) {
  const auto params = task.params<op::NormParams>();
  const Tensor weight = optional_row(task, params.has_weight != 0, 1);
  const Tensor bias = optional_row(task, params.has_bias != 0, task.input_count() - 1);
  const Norm norm = norm_of(task, weight, bias);
  const DenseRows x(task.input(0));
  for_each_row(task.allocate(),
               [&](int64_t row, std::byte* out) { fast_kernels().norm(norm, x[row], out); });
}

void norm_backward_kernel(Task& task) {
  const Tensor weight = optional_row(task, task.params<op::NormParams>().has_weight != 0, 1);
  const Norm norm = norm_of(task, weight, {});
  const DenseRows x(task.input(0));
  const DenseRows cotangent(task.input(task.input_count() - 1));
  for_each_row(task.allocate(), [&](int64_t row, std::byte* out) {
    fast_kernels().norm_backward(norm, x[row], cotangent[row], out);
  });
}

/// The turns for each position, laid out and padded as a Rotation's tables are.
SmallVector<double, 128> rope_rates(const Task& task, const op::RopeParams& params) {
  const int64_t pairs = params.dims / 2;
  const bool traditional = params.traditional != 0;
  SmallVector<double, 128> rates(round_up(traditional ? params.dims : pairs, kRowPadding), 0.0);
  const Tensor* periods = task.input_count() > 2 ? &task.input(2) : nullptr;
  const double ratio = periods != nullptr ? 1 : std::pow(params.base, -1.0 / pairs);
  double power = params.scale / (2 * std::numbers::pi);
  for (int64_t i = 0; i < pairs; ++i, power *= ratio) {
    const double rate =
        periods != nullptr ? power / periods->as<float>()[i * periods->strides[0]] : power;
    if (traditional) rates[2 * i] = -rate;
    rates[traditional ? 2 * i + 1 : i] = rate;
  }
  return rates;
}

void rope_kernel(Task& task) {
  const auto params = task.params<op::RopeParams>();
  const Tensor x = with_dense_rows(task.input(0));
  const Tensor& offsets = task.input(1);
  const int64_t length = x.dim(-2);
  const int64_t width = x.dim(-1);
  const Tensor& out = task.allocate();
  const auto rates = rope_rates(task, params);
  const auto stride = static_cast<int64_t>(rates.size());
  const std::span<const int64_t> leading(x.shape.data(), x.shape.size() - 2);
  const int64_t heads = product(leading.subspan(1));

  // A block of positions makes its tables once, and writes a run of rows for every head.
  constexpr int64_t kPositions = 16;
  const int64_t blocks = ceil_div(length, kPositions);
  const int64_t cost = heads * width * std::min(length, kPositions);
  // With one position, the run is of the heads instead, which all use the tables' first row.
  const bool by_heads = length == 1 && x.ndim() == 4;
  parallel_for(x.shape[0] * blocks, grain_for(cost), [&](int64_t begin, int64_t end) {
    const FastKernels& kernels = fast_kernels();
    Workspace tables(2 * kPositions * stride);
    float* cosines = tables.data();
    float* sines = cosines + kPositions * stride;
    const Rotation rotation{x.dtype, params.dims,          width, params.traditional != 0, cosines,
                            sines,   by_heads ? 0 : stride};
    for (int64_t block = begin; block < end; ++block) {
      const int64_t batch = block / blocks;
      const int64_t first = block % blocks * kPositions;
      const int64_t rows = std::min(kPositions, length - first);
      const auto offset = static_cast<double>(integer_at(offsets, offsets.size() > 1 ? batch : 0));
      for (int64_t row = 0; row < rows; ++row) {
        kernels.turn_table(rates.data(), stride, offset + static_cast<double>(first + row),
                           cosines + row * stride, sines + row * stride);
      }
      if (by_heads) {
        kernels.rotate(rotation, heads, x.data + batch * x.stride(0) * x.itemsize(), x.stride(1),
                       out.data + batch * heads * width * x.itemsize());
        continue;
      }
      Odometer<1> source(leading, {x.strides.data()}, batch * heads);
      for (int64_t head = batch * heads; head < (batch + 1) * heads; ++head, source.next()) {
        kernels.rotate(rotation, rows,
                       x.data + (source.offset() + first * x.stride(-2)) * x.itemsize(),
                       x.stride(-2), out.data + (head * length + first) * width * x.itemsize());
      }
    }
  });
}

/// Each row's class, or -1 if the row is ignored.
Scratch<int64_t> checked_targets(const Tensor& targets, int64_t classes) {
  Scratch<int64_t> result(targets.size());
  for (int64_t row = 0; row < targets.size(); ++row) {
    const int64_t target = integer_at(targets, row);
    if (target != op::kIgnoredTarget && (target < -classes || target >= classes)) {
      fail<std::out_of_range>("cross_entropy", "Target ", target, " is out of range for ", classes,
                              " classes.");
    }
    result[row] = target == op::kIgnoredTarget ? -1 : target < 0 ? target + classes : target;
  }
  return result;
}

void cross_entropy_kernel(Task& task) {
  const Dtype dtype = task.input(0).dtype;
  const int64_t classes = task.input(0).dim(-1);
  const DenseRows logits(task.input(0));
  const auto targets = checked_targets(task.input(1), classes);
  const Tensor& out = task.allocate();
  parallel_for(out.size(), grain_for(classes), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      out.as<float>()[row] = targets[row] < 0 ? 0
                                              : fast_kernels().cross_entropy(dtype, logits[row],
                                                                             classes, targets[row]);
    }
  });
}

void cross_entropy_backward_kernel(Task& task) {
  const int64_t classes = task.input(0).dim(-1);
  const auto targets = checked_targets(task.input(1), classes);
  const Tensor cotangent = row_major(task.input(2));
  // Allocated first, since nothing may fail once the logits are being overwritten.
  const int64_t stride = round_up(classes, kRowPadding);
  const Scratch<float> scratch(thread_count() * stride);
  // The logits are the largest array of a training step.
  const bool donated = task.donate(0);
  const DenseRows logits(donated ? task.output() : task.input(0));
  const Tensor& result = donated ? task.output() : task.allocate();
  for_each_row(result, [&](int64_t row, std::byte* out) {
    const float weight = cotangent.as<float>()[row];
    if (targets[row] < 0 || weight == 0) {
      std::memset(out, 0, classes * result.itemsize());
      return;
    }
    fast_kernels().cross_entropy_backward(result.dtype, logits[row], classes, targets[row], weight,
                                          &scratch[thread_index() * stride], out);
  });
}

const RegisterKernel kNorm(op::kNorm, DeviceType::cpu, norm_kernel);
const RegisterKernel kNormBackward(op::kNormBackward, DeviceType::cpu, norm_backward_kernel);
const RegisterKernel kRope(op::kRope, DeviceType::cpu, rope_kernel);
const RegisterKernel kCrossEntropy(op::kCrossEntropy, DeviceType::cpu, cross_entropy_kernel);
const RegisterKernel kCrossEntropyBackward(op::kCrossEntropyBackward, DeviceType::cpu,
                                           cross_entropy_backward_kernel);

}  // namespace
}  // namespace brazen::cpu
