// The filters of sampling. Their composite sorts, and serves float64 and the derivatives.

#include "brazen/elementwise.h"
#include "brazen/fast.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/ops/sort.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "filter_logits";
constexpr std::string_view kInputNames[] = {"The logits", "top_k", "top_p", "min_p", "min_keep"};

constexpr Dtype input_dtype(int input) {
  return input == op::kTopK || input == op::kMinKeep ? int64 : float32;
}

Specs filter_logits_infer(const Inference& in) {
  require_float_rows(in);
  if (in.shape(0).back() > UINT32_MAX) {
    fail(in.name, "The rows of shape ", in.shape(0), " are too long for uint32 indices.");
  }
  const Shape rows = dims(in.shape(0), 0, -1);
  for (int i = 0; i < op::kFilterInputs; ++i) {
    require_dtype(in, i, i + 1, input_dtype(i));
    if (i != op::kLogits && in.ndim(i) > 0 && in.shape(i) != rows) {
      fail(in.name, kInputNames[i], " has shape ", in.shape(i), ", but the rows have ", rows, ".");
    }
  }
  return like_first_input(in);
}

array filter_by_sorting(std::span<const array> inputs) {
  const array& logits = inputs[op::kLogits];
  if (logits.size() == 0) return logits;
  const auto setting = [&](int input) { return expand_dims(inputs[input], -1); };
  const array top_k = setting(op::kTopK), top_p = setting(op::kTopP), min_p = setting(op::kMinP);
  const array dropped = scalar_like(-INFINITY, logits);
  const array x = where(isnan(logits), dropped, stop_gradient(logits));
  const array order = argsort(-x), ranks = argsort(order), sorted = take_along_axis(x, order, -1);
  const array peak = max(x, -1, true);

  const array weights = where(sorted == peak, scalar_like(1, x), exp(sorted - peak));
  const array is_in_nucleus = cumsum(weights, -1, false, false) < top_p * sum(weights, -1, true);
  const array least = min(where(is_in_nucleus, sorted, peak), -1, true);
  const array by_top_p = logical_or(logical_not(top_p < 1), x >= least);
  const array by_top_k = logical_or(top_k < 1, ranks < top_k);
  const array by_min_p =
      logical_or(logical_not(logical_and(min_p > 0, x < peak + log(astype(min_p, x.dtype())))),
                 ranks < maximum(setting(op::kMinKeep), array(1)));
  return where(logical_and(logical_and(by_top_p, by_top_k), logical_and(by_min_p, x > dropped)),
               logits, dropped);
}

Arrays filter_logits_composite(const Call& /*call*/, const Arrays& inputs) {
  return {filter_by_sorting(inputs)};
}

Arrays filter_logits_vmap(const Call& call, const Batch& batch) {
  const auto setting = [&](int input) {
    return batch.batched[input] ? batch.aligned(input, call.output().ndim() - 1)
                                : batch.inputs[input];
  };
  return {filter_logits(batch.full(op::kLogits), setting(op::kTopK), setting(op::kTopP),
                        setting(op::kMinP), setting(op::kMinKeep))};
}

const RegisterRules kFilterLogits(op::kFilterLogits, {.infer = filter_logits_infer,
                                                      .arity = {op::kFilterInputs},
                                                      .vmap = filter_logits_vmap,
                                                      .composite = filter_logits_composite});

}  // namespace

array filter_logits(const array& logits, const OptionalArray& top_k, const OptionalArray& top_p,
                    const OptionalArray& min_p, const OptionalArray& min_keep) {
  require_floating(kName, kInputNames[op::kLogits], logits.dtype());
  const auto setting = [&](int input, const OptionalArray& given, int otherwise) {
    const Dtype dtype = input_dtype(input);
    if (!given) return array(otherwise, dtype);
    if (dtype == int64) require_integers(kName, kInputNames[input], given->dtype());
    array values = astype(*given, dtype);
    if (values.ndim() == 0) return values;
    // `infer` refuses a shape that does not fit.
    const Shape rows = dims(logits.shape(), 0, std::max(logits.ndim() - 1, 0));
    return broadcasts_to(values.shape(), rows) ? broadcast_to(values, rows) : values;
  };
  Inputs inputs{astype(logits, promote_types(logits.dtype(), float32)),
                setting(op::kTopK, top_k, 0), setting(op::kTopP, top_p, 1),
                setting(op::kMinP, min_p, 0), setting(op::kMinKeep, min_keep, 1)};
  if (logits.dtype() == float64) {
    check_as_float32(kName, op::kFilterLogits, inputs);
    return filter_by_sorting(inputs);
  }
  return astype(apply_op(kName, op::kFilterLogits, std::move(inputs)), logits.dtype());
}

}  // namespace brazen::fast
