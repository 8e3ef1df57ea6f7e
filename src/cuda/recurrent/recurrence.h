#pragma once

// What the launchers of the recurrent layers share. kernels/recurrent/args.h has the terms.

#include <vector>

#include "core/ops/recurrent.h"
#include "core/schedule/task.h"
#include "cuda/kernels/recurrent/args.h"

namespace brazen::cuda {

/// A tensor (B, T), (B, T, H) or (B, T, H, features).
Sequence sequence_of(const Tensor& tensor);
/// The tensor, or a copy if its rows are not dense and do not start on a multiple of `pack`.
Tensor with_aligned_rows(const Tensor& tensor, int64_t pack);
/// Gives the output of a last state its memory, by donation if it can, and returns the first state.
Tensor carry_state(Task& task, int input, int output);

/// The inputs of kRecurrence or kSelectiveScan, or of their vjps, as the kernels take them.
class Recurrence {
 public:
  /// Leaves the task to the CPU if the kernels cannot take such a state.
  static bool falls_back(Task& task, const Tensor& state);

  Recurrence(const Task& task, const op::RecurrenceParams& params);
  /// Of kSelectiveScan, which has one head.
  explicit Recurrence(const Task& task);

  /// Takes in a tensor that is shaped like the values.
  Sequence values(const Tensor& tensor);
  /// Runs the steps that `sweep` names, in the form that suits them.
  void run(SweepKind kind, RecurrenceArgs sweep) const;

  RecurrentRule rule;
  Dtype dtype, gate_dtype = float32;
  bool gates_columns;
  int64_t batches;
  RecurrenceArgs args{};  ///< For all the steps, but with no states or outputs.

 private:
  Recurrence(RecurrentRule of_rule, bool by_column, const Tensor& q, const Tensor& k,
             const Tensor& v);
  Sequence hold(const Tensor& tensor);
  Sequence vectors(const Tensor& tensor);

  bool is_chunked_ = false;
  std::vector<Tensor> held_;
};

}  // namespace brazen::cuda
