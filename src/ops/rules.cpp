#include "ops/rules.h"

#include "brazen/reduce.h"
#include "brazen/shape.h"

namespace brazen {
namespace {

constinit const RegisterRules* last_registered = nullptr;

}  // namespace

RegisterRules::RegisterRules(Op& op, const Rules& rules) noexcept
    : op_(op), rules_(rules), next_(std::exchange(last_registered, this)) {
  op.rules = &rules_;
}

const Op* RegisterRules::find(std::string_view name) {
  for (const RegisterRules* row = last_registered; row != nullptr; row = row->next_) {
    if (row->op_.name == name) return &row->op_;
  }
  return nullptr;
}

array Call::reapply(Inputs new_inputs) const {
  return apply_op(op.name, op, std::move(new_inputs), Params(params),
                  {free_shape(output()), output().dtype()});
}

array Batch::full(int index) const {
  const array& input = inputs[index];
  return batched[index] ? input : broadcast_to(input, join({size}, input.shape()));
}

array Batch::aligned(int index, int ndim) const {
  const array& input = inputs[index];
  Axes added;
  for (int axis = batched[index] ? 1 : 0; input.ndim() + std::ssize(added) <= ndim; ++axis) {
    added.push_back(axis);
  }
  return expand_dims(input, added);
}

bool Batch::only(int index) const {
  for (int i = 0; i < std::ssize(batched); ++i) {
    if (batched[i] != (i == index)) return false;
  }
  return true;
}

Arrays leading_axes_vmap(const Call& call, const Batch& batch) {
  return {apply_op(call.op.name, call.op, {batch.inputs[0]}, Params(call.params),
                   {join({batch.size}, call.output().shape()), call.output().dtype()})};
}

array sum_to_shape(const array& a, const Shape& shape) {
  if (a.shape() == shape) return a;
  const int added = a.ndim() - static_cast<int>(shape.size());
  Axes axes;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (a.shape(axis) != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  const array summed = axes.empty() ? a : sum(a, axes, true);
  return broadcast_to(added > 0 ? reshape(summed, dims(summed.shape(), added)) : summed, shape);
}

}  // namespace brazen
