#include "brazen/fast.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

Shape cross_entropy_shape(const Params& /*params*/, std::span<const array> inputs) {
  const Shape& logits = free_shape(inputs[0]);
  const Shape& targets = free_shape(inputs[1]);
  if (logits.empty() || logits.back() == 0) {
    fail("cross_entropy", "Logits of shape ", logits, " have no classes.");
  }
  if (!(dims(logits, 0, -1) == targets)) {
    fail("cross_entropy", "Logits of shape ", logits, " need targets of shape ",
         dims(logits, 0, -1), ", but got ", targets, ".");
  }
  return targets;
}

array composed_cross_entropy(const array& logits, const array& targets) {
  const array wide = widened(logits);
  const array picked = squeeze(take_along_axis(wide, expand_dims(targets, -1), -1), -1);
  return astype(logsumexp(wide, -1) - picked, float32);
}

Arrays cross_entropy_composite(const Call& /*call*/, const Arrays& inputs) {
  return {composed_cross_entropy(inputs[0], inputs[1])};
}

Derivatives cross_entropy_vjp(const Call& call, std::span<const array> cotangents,
                              const InputMask& /*wanted*/) {
  const array& logits = call.inputs[0];
  return {make_node(op::kCrossEntropyBackward, logits.shape(), logits.dtype(),
                    {logits, call.inputs[1], cotangents[0]}),
          std::nullopt};
}

Arrays cross_entropy_backward_composite(const Call& /*call*/, const Arrays& inputs) {
  const array slopes =
      scatter_along_axis(softmax(widened(inputs[0]), -1), expand_dims(inputs[1], -1), array(-1.0F),
                         -1, ScatterMode::add);
  return {astype(slopes * expand_dims(inputs[2], -1), inputs[0].dtype())};
}

const RegisterRules kCrossEntropy(op::kCrossEntropy, {.vjp = cross_entropy_vjp,
                                                      .composite = cross_entropy_composite,
                                                      .shape = cross_entropy_shape});
const RegisterRules kCrossEntropyBackward(op::kCrossEntropyBackward,
                                          {.composite = cross_entropy_backward_composite});

}  // namespace

array cross_entropy(const array& logits, const array& targets) {
  require_floating("cross_entropy", logits.dtype());
  if (!is_integer(targets.dtype())) {
    fail("cross_entropy", "The targets must be integers, but have dtype ", targets.dtype(), ".");
  }
  Inputs inputs{logits, targets};
  Shape shape = cross_entropy_shape({}, inputs);
  if (logits.dtype() == float64) return composed_cross_entropy(logits, targets);
  return make_node(op::kCrossEntropy, std::move(shape), float32, std::move(inputs));
}

}  // namespace brazen::fast
