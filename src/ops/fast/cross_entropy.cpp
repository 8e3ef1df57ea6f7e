#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/elementwise.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"
#include "ops/small_gradients.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "cross_entropy";

Specs cross_entropy_infer(const Inference& in) {
  require_narrow_float(in.name, "The logits", in.dtype(0));
  require_integers(in.name, "The targets", in.dtype(1));
  const Shape &logits = in.shape(0), &targets = in.shape(1);
  if (logits.empty() || logits.back() == 0) {
    fail(in.name, "Logits of shape ", logits, " have no classes.");
  }
  if (dims(logits, 0, -1) != targets) {
    fail(in.name, "Logits of shape ", logits, " need targets of shape ", dims(logits, 0, -1),
         ", but got ", targets, ".");
  }
  return {targets, float32};
}

Specs cross_entropy_backward_infer(const Inference& in) {
  const Spec losses = cross_entropy_infer(in)[0];
  require_spec(in, 2, losses.shape, losses.dtype);
  return like_first_input(in);
}

/// `values` in the rows that are not ignored, and zero in the others.
array counted(const array& values, const array& targets) {
  return is_unsigned(targets.dtype()) ? values : only(targets != op::kIgnoredTarget, values);
}

/// Each row's index into its logits. It fails at evaluation if a target is out of range.
array classes_of(const array& logits, const array& targets) {
  return expand_dims(embedding(counted(targets, targets), arange(logits.shape(-1), int64)), -1);
}

array composed_cross_entropy(const array& logits, const array& targets) {
  // Beside a large logit, logsumexp would round away the part that is the answer.
  const array peak = max(stop_gradient(logits), -1, true);
  const array shifted = widened(logits) - only(isfinite(peak), peak);
  const array picked = squeeze(take_along_axis(shifted, classes_of(logits, targets), -1), -1);
  return astype(counted(logsumexp(shifted, -1) - picked, targets), float32);
}

Arrays cross_entropy_composite(const Call& /*call*/, const Arrays& inputs) {
  return {composed_cross_entropy(inputs[0], inputs[1])};
}

Derivatives cross_entropy_vjp(const Call& call, std::span<const array> cotangents,
                              const InputMask& /*wanted*/) {
  const array& logits = call.inputs[0];
  const auto backward = [&](const array& cotangent) {
    return apply_op(kName, op::kCrossEntropyBackward, {logits, call.inputs[1], cotangent});
  };
  if (!needs_small_gradients(logits)) return {backward(cotangents[0]), std::nullopt};
  // Slopes lie within 1 of zero, so these fill float16's range. The product is never stored.
  constexpr float kGain = 0x1p15F;
  const array slopes = backward(full(cotangents[0].shape(), array(kGain), float32));
  return {multiply_no_nan(slopes, expand_dims(cotangents[0] / kGain, -1)), std::nullopt};
}

Arrays cross_entropy_backward_composite(const Call& /*call*/, const Arrays& inputs) {
  const array slopes =
      scatter_along_axis(softmax(widened(inputs[0]), -1), classes_of(inputs[0], inputs[1]),
                         array(-1.0F), -1, ScatterMode::add);
  const array cotangent = expand_dims(counted(inputs[2], inputs[1]), -1);
  return {astype(multiply_no_nan(slopes, cotangent), inputs[0].dtype())};
}

const RegisterRules kCrossEntropy(op::kCrossEntropy, {.infer = cross_entropy_infer,
                                                      .arity = {2},
                                                      .vjp = cross_entropy_vjp,
                                                      .composite = cross_entropy_composite});
const RegisterRules kCrossEntropyBackward(op::kCrossEntropyBackward,
                                          {.infer = cross_entropy_backward_infer,
                                           .arity = {3},
                                           .composite = cross_entropy_backward_composite});

}  // namespace

array cross_entropy(const array& logits, const array& targets) {
  if (logits.dtype() == float64) {
    check_as_float32(kName, op::kCrossEntropy, Inputs{logits, targets});
    return composed_cross_entropy(logits, targets);
  }
  return apply_op(kName, op::kCrossEntropy, {logits, targets});
}

}  // namespace brazen::fast
