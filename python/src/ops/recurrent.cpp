#include "brazen/recurrent.h"

#include <nanobind/stl/pair.h>

#include "bind.h"

namespace brazen::python {
namespace {

Arrays linear_recurrence(const array& q, const array& k, const array& v, const array& gate,
                         const OptionalArray& beta, const OptionalArray& state,
                         const OptionalArray& mask, std::string_view rule, const OptionalArray& a,
                         const OptionalArray& b, const OptionalArray& log_rate,
                         const OptionalArray& step_bias,
                         std::optional<std::pair<double, double>> step_limits, bool beta_is_logit,
                         const OptionalArray& skip, std::optional<double> norm_eps, double scale) {
  const auto limits = step_limits.value_or(fast::RecurrenceOptions{}.step_limits);
  return fast::linear_recurrence(
      q, k, v, gate, beta, state, mask,
      {rule, a, b, log_rate, step_bias, limits, beta_is_logit, skip, norm_eps, scale});
}

void bind_recurrent(nb::module_& core) {
  nb::module_ module = submodule(core, "fast");
  def_op(module, "linear_recurrence", linear_recurrence,
         "Runs a matrix state for each head through time, by the rule 'linear', 'delta' or "
         "'low_rank'; gives the outputs and the last state.",
         "q"_a, "k"_a, "v"_a, "gate"_a, "beta"_a = nb::none(), "state"_a = nb::none(),
         "mask"_a = nb::none(), nb::kw_only(), "rule"_a = "linear", "a"_a = nb::none(),
         "b"_a = nb::none(), "log_rate"_a = nb::none(), "step_bias"_a = nb::none(),
         "step_limits"_a = nb::none(), "beta_is_logit"_a = false, "skip"_a = nb::none(),
         "norm_eps"_a = nb::none(), "scale"_a = 1.0);
  def_op(module, "selective_scan", fast::selective_scan,
         "Runs Mamba's scan over time; gives the outputs and the last state.", "x"_a, "step"_a,
         "b"_a, "c"_a, "rate"_a, "skip"_a, "state"_a = nb::none());
  def_op(module, "causal_conv1d", fast::causal_conv1d,
         "Convolves each channel over its present and earlier inputs; gives the outputs and the "
         "inputs that the next call needs.",
         "x"_a, "weight"_a, "bias"_a = nb::none(), "state"_a = nb::none(), "mask"_a = nb::none(),
         "lengths"_a = nb::none(), nb::kw_only(), "silu"_a = false);
}

const Bindings kRecurrent(bind_recurrent);

}  // namespace
}  // namespace brazen::python
