#include "cuda/quant/stages.h"

#include <algorithm>
#include <cstring>

#include "cuda/elementwise.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::FusedLinear;
static_assert(kMaxProgramOperands == FusedLinear::kMaxOperands &&
              kMaxProgramOutputs == Stages::kSpareOutput + 1);

/// A tensor that is broadcast to `shape`, with all axes but the last as one. It is copied if its
/// rows are not evenly spaced, or are neither dense nor one element repeated.
Tensor as_matrix(const Tensor& tensor, const Shape& shape) {
  const Tensor whole = tensor.broadcast_to(shape);
  Shape rows = dims(shape, 0, -1);
  const Shape matrix{product(rows), shape.back()};
  Strides strides[] = {dims(whole.strides, 0, -1)};
  collapse(rows, strides);
  const int64_t step = shape.back() > 1 ? whole.stride(-1) : 0;
  if (rows.size() <= 1 && (step == 0 || step == 1))
    return whole.view(matrix, {matrix[0] > 1 ? strides[0][0] : 0, step});
  const int64_t width = step == 0 ? 1 : shape.back();
  return row_major(whole.view(join(dims(shape, 0, -1), {width}), whole.strides))
      .view(matrix, {width, step == 0 ? 0 : 1});
}

}  // namespace

Stages::Stages(const Task& task) : task_(task) {
  for (int i = 0; i < task.output_count(); ++i) args.outputs[i] = task.output(i).data;
}

int Stages::add_matrix(const Tensor& tensor, const Shape& shape) {
  const Tensor& matrix = operands_.emplace_back(as_matrix(tensor, shape));
  MatrixOperand& operand = args.operands[operands_.size() - 1];
  operand = {matrix.buffer ? matrix.data : nullptr, 0, {{matrix.stride(1), matrix.stride(0)}}};
  if (!matrix.buffer) std::memcpy(&operand.value, matrix.data, matrix.itemsize());
  return static_cast<int>(operands_.size()) - 1;
}

std::string Stages::bind(const FusedLinear::Operand& operand, const Shape& shape) {
  using enum FusedLinear::Operand::Kind;
  const Tensor& input = task_.input_or_scalar(operand.input);
  if (operand.kind == by_expert)
    return instance_of("ByExpert", add_matrix(input, input.shape), input.dtype);
  if (operand.kind == low_rank) {
    const Tensor left = row_major(task_.input(operand.input));
    const Tensor right = row_major(task_.input(operand.second));
    const int number = add_matrix(left, left.shape);
    add_matrix(right, right.shape);
    args.operands[number].value = right.dim(0);
    return instance_of("LowRank", number, left.dtype, right.dtype, operand.dtype);
  }
  const Shape read = operand.kind == squeezed ? join(dims(shape, 0, -2), {shape.back()}) : shape;
  return instance_of("ByRow", add_matrix(input, read), input.dtype);
}

std::string Stages::bind(const Stage& stage, const Shape& shape, int products, int first_stored) {
  std::string outputs, operands;
  for (const auto [output, value] : stage.stores) {
    if (value >= first_stored)
      outputs += instance_of(",Output", output, value, task_.output(output).dtype);
  }
  if (std::exchange(keeps_terms_, false)) {
    const size_t last = products + stage.operands.size() + stage.program.code.size() - 1;
    outputs += instance_of(",Output", kSpareOutput, last, terms_.dtype);
  }
  for (const FusedLinear::Operand& operand : stage.operands) operands += ',' + bind(operand, shape);
  return cat("Finish<", stage.program.code.empty() ? "NoSteps" : spell_chain(stage.program),
             ",Outputs<", outputs.erase(0, 1), ">", operands, ">");
}

void Stages::keep_terms(Tensor terms) {
  terms_ = std::move(terms);
  args.outputs[kSpareOutput] = terms_.data;
  keeps_terms_ = true;
}

bool Stages::moves_in_packs(int64_t width) const {
  return std::ranges::all_of(operands_, [&](const Tensor& matrix) {
    return matrix.stride(1) == 0 || has_aligned_rows(matrix, width * matrix.itemsize());
  });
}

}  // namespace brazen::cuda
