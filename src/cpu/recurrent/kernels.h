#pragma once

// The vector loops of the recurrent layers. core/ops/recurrent.h says what each computes.

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/ops/recurrent.h"
#include "core/tensor.h"
#include "cpu/isa.h"

namespace brazen::cpu {

/// A dense row of floats, or a single float, for each sequence, step and head. Strides are in
/// bytes.
struct StepRows {
  std::byte* data = nullptr;
  Dtype dtype = float32;
  int64_t batch_stride = 0, step_stride = 0, head_stride = 0;

  StepRows() = default;
  /// From the tensor's first two or three axes. It must outlive this.
  explicit StepRows(const Tensor& tensor)
      : data(tensor.data),
        dtype(tensor.dtype),
        batch_stride(tensor.strides[0] * tensor.itemsize()),
        step_stride(tensor.strides[1] * tensor.itemsize()),
        head_stride(tensor.strides[2] * tensor.itemsize()) {}

  std::byte* at(int64_t batch, int64_t step, int64_t head) const {
    return data + batch * batch_stride + step * step_stride + head * head_stride;
  }
};

struct Recurrence {
  op::RecurrenceParams params;
  int64_t key_width, width, heads;
  int64_t group;  ///< The heads that share a key head.
  bool gates_channels;
  StepRows q, k, v, gate, beta, a, b, log_rate, step_bias, skip;
};

/// A part of the state that no other part affects: some rows of some heads of one key head.
struct StatePart {
  int64_t batch;
  std::span<const int64_t> steps;  ///< Those that are not masked.
  int64_t first_head, heads, first_row, rows;
};

/// The cotangents that kRecurrenceBackward is given, and those that it gives.
struct RecurrenceCotangents {
  StepRows out, q, k, v, gate, beta, a, b;
  float* state;  ///< Of the last state at first, and then of the first.
};

struct SelectiveScan {
  /// How many channels one call takes, at most.
  static constexpr int64_t kBlock = 64;

  int64_t steps, channels, size;
  StepRows x, step;
  const float *b, *c, *rate, *skip;  ///< Row-major.
};

struct ScanCotangents {
  StepRows out, x, step;
  float *b, *c;  ///< This block's parts, (T, N).
  float* rate;
  float* state;  ///< Of the last state at first, and then of the first.
};

/// Some channels of one step of a convolution.
struct ConvRow {
  static constexpr int64_t kStoredTaps = 4;

  Dtype dtype;
  std::span<const std::byte* const> inputs;  ///< One row for each tap.
  /// Floats, also with one row for each. If the stride is 0, they are as models store them
  /// instead: of the inputs' dtype, with each channel's kStoredTaps together. The channels must
  /// then fill whole vectors.
  const std::byte* weights;
  int64_t weight_stride;
  const std::byte* bias;  ///< May be null.
  bool silu;
};

/// States are whole and row-major, and are updated in place.
struct RecurrenceKernels {
  /// Takes a step at a time, for one head.
  void (*by_steps)(const Recurrence&, const StatePart&, float* state, const StepRows& out);
  /// Takes a chunk of steps at a time. Several heads need `shares_products`.
  void (*by_chunks)(const Recurrence&, const StatePart&, float* state, const StepRows& out);
};
BRAZEN_SIMD_TABLE(RecurrenceKernels, recurrence_kernels)

/// Whether the products of queries and keys are the same for all heads of a key head.
inline bool shares_products(const Recurrence& problem) {
  return !problem.gates_channels && problem.params.rule != op::RecurrenceRule::low_rank;
}

struct RecurrenceBackwardKernels {
  /// For the whole of one head.
  void (*by_chunks)(const Recurrence&, const StatePart&, const float* state,
                    const RecurrenceCotangents&);
};
BRAZEN_SIMD_TABLE(RecurrenceBackwardKernels, recurrence_backward_kernels)

/// Each call takes one sequence's block of channels, from `first`.
struct ScanKernels {
  void (*forward)(const SelectiveScan&, int64_t batch, int64_t first, float* state,
                  const StepRows& out);
  void (*backward)(const SelectiveScan&, int64_t batch, int64_t first, const float* state,
                   const ScanCotangents&);
};
BRAZEN_SIMD_TABLE(ScanKernels, scan_kernels)

struct CausalConvKernels {
  void (*row)(const ConvRow&, int64_t channels, std::byte* out);
};
BRAZEN_SIMD_TABLE(CausalConvKernels, causal_conv_kernels)

}  // namespace brazen::cpu
