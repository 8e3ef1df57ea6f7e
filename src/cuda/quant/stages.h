#pragma once

// The stages of an op::FusedLinear, as the template arguments and the ProgramArgs of
// kernels/epilogue/program.cuh.

#include <string>
#include <vector>

#include "core/patterns/fused_linear.h"
#include "cuda/kernels/epilogue/program_args.h"

namespace brazen::cuda {

class Stages {
 public:
  using Stage = op::FusedLinear::Stage;
  /// One more than the task's, for the terms of a sum over experts.
  static constexpr int kSpareOutput = op::FusedLinear::kMaxOutputs;

  /// The task's outputs must have their memory.
  explicit Stages(const Task& task);

  /// Adds a stage's operands to `args`, and gives its Finish. `shape` is that of its products.
  /// Values before `first_stored` are in their outputs already.
  std::string bind(const Stage& stage, const Shape& shape, int products, int first_stored = 0);
  /// Makes the last value of the stage that is bound next a row-major output too.
  void keep_terms(Tensor terms);
  /// Whether all operands so far can be read in aligned packs of this many elements.
  bool moves_in_packs(int64_t width) const;

  ProgramArgs args{};

 private:
  /// Gives its type.
  std::string bind(const op::FusedLinear::Operand& operand, const Shape& shape);
  int add_matrix(const Tensor& tensor, const Shape& shape);

  const Task& task_;
  std::vector<Tensor> operands_;  ///< Each as a matrix.
  Tensor terms_;
  bool keeps_terms_ = false;
};

}  // namespace brazen::cuda
