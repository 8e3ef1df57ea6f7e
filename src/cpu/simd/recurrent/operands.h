#pragma once

// Reads a recurrence's inputs as float32, with its norms and gates applied.

#include "cpu/recurrent/kernels.h"
#include "cpu/simd/base/math.h"
#include "cpu/simd/recurrent/matrix.h"

namespace brazen::cpu::BRAZEN_ISA {

using Rule = op::RecurrenceRule;

template <class Visitor>
BRAZEN_INLINE void visit_rule(Rule rule, const Visitor& visitor) {
  if (rule == Rule::linear) return visitor.template operator()<Rule::linear>();
  if (rule == Rule::delta) return visitor.template operator()<Rule::delta>();
  visitor.template operator()<Rule::low_rank>();
}

/// A step of one head, or of one key head.
struct Place {
  int64_t batch, step, head;
};

BRAZEN_INLINE float read_scalar(const StepRows& rows, Place place) {
  const std::byte* source = rows.at(place.batch, place.step, place.head);
  return visit_float(rows.dtype, [&]<class T>() -> float { return load<T>(source); });
}

/// Reads `count` elements from `first`, and fills the last vector with zeros.
inline void read_row(const StepRows& rows, Place place, int64_t first, int64_t count, float* out) {
  visit_float(rows.dtype, [&]<class T>() {
    const T* row = reinterpret_cast<const T*>(rows.at(place.batch, place.step, place.head)) + first;
    for_each_vector(count, [&](auto at) BRAZEN_INLINE_LAMBDA { store(out + at.at, at.get(row)); });
  });
}

inline void write_row(const float* values, int64_t first, int64_t count, const StepRows& rows,
                      Place place) {
  visit_float(rows.dtype, [&]<class T>() {
    convert_row(values, reinterpret_cast<T*>(rows.at(place.batch, place.step, place.head)) + first,
                count);
  });
}

/// One head's rows lie too far apart for the processor to foresee them.
BRAZEN_INLINE void prefetch_row(const StepRows& rows, Place place, int64_t first, int64_t count) {
  const int64_t size = size_of(rows.dtype);
  prefetch_bytes(rows.at(place.batch, place.step, place.head) + first * size, count * size);
}

/// Reads q or k, normalized if the recurrence says so, times `scale`.
inline void read_key(const Recurrence& problem, const StepRows& rows, Place place, float scale,
                     float* out) {
  const int64_t width = problem.key_width;
  read_row(rows, place, 0, width, out);
  if (problem.params.normalizes != 0) {
    F32 squares{};
    for (int64_t at = 0; at < width; at += kLanes) {
      squares = fma(load<F32>(out + at), load<F32>(out + at), squares);
    }
    scale /= __builtin_sqrtf(sum_lanes(squares) + static_cast<float>(problem.params.eps));
  }
  if (scale == 1) return;
  for (int64_t at = 0; at < width; at += kLanes) store(out + at, load<F32>(out + at) * scale);
}

/// Turns one head's gates into decays, for a recurrence that has rates.
class Rates {
 public:
  Rates(const Recurrence& problem, int64_t head)
      : params_(problem.params), rate_(-exp(splat(read_scalar(problem.log_rate, {0, 0, head})))) {}

  F32 step_size(F32 biased_gate) const {
    return min(splat(static_cast<float>(params_.max_step)),
               max(splat(static_cast<float>(params_.min_step)), logaddexp(F32{}, biased_gate)));
  }
  F32 decay(F32 step_size) const { return exp(rate_ * step_size); }

 private:
  const op::RecurrenceParams& params_;
  F32 rate_;
};

/// Reads beta, and the decay unless each channel has its own, for some steps of a head. Both rows
/// are padded.
inline void read_gates(const Recurrence& problem, int64_t batch, std::span<const int64_t> steps,
                       int64_t head, float* decays, float* betas) {
  const op::BetaForm form = problem.params.beta;
  const int64_t count = std::ssize(steps);
  for (int64_t i = 0; i < count; ++i) {
    const Place place{batch, steps[i], head};
    decays[i] = problem.gates_channels ? 1 : read_scalar(problem.gate, place);
    betas[i] = problem.beta.data == nullptr ? 1 : read_scalar(problem.beta, place);
  }
  for (int64_t at = 0; at < count; at += kLanes) {
    if (form == op::BetaForm::logit) store(betas + at, sigmoid(load<F32>(betas + at)));
    if (problem.params.has_rates == 0 || problem.gates_channels) continue;
    const Rates rates(problem, head);
    const F32 size =
        rates.step_size(load<F32>(decays + at) + read_scalar(problem.step_bias, {0, 0, head}));
    store(decays + at, rates.decay(size));
    if (form == op::BetaForm::step) store(betas + at, size);
  }
}

/// Reads a step's decay for each channel. `decay` is what `read_gates` gave.
inline void read_decays(const Recurrence& problem, Place place, float decay, float* out) {
  const int64_t width = problem.key_width;
  if (!problem.gates_channels) {
    for (int64_t at = 0; at < width; at += kLanes) store(out + at, splat(decay));
    return;
  }
  read_row(problem.gate, place, 0, width, out);
  if (problem.params.has_rates == 0) return;
  const Rates rates(problem, place.head);
  visit_float(problem.step_bias.dtype, [&]<class T>() {
    const T* bias = reinterpret_cast<const T*>(problem.step_bias.at(0, 0, place.head));
    for_each_vector(width, [&](auto at) BRAZEN_INLINE_LAMBDA {
      at.put(out, rates.decay(rates.step_size(at.get(out) + at.get(bias))));
    });
  });
}

/// Where a head's rows of a whole state start.
constexpr int64_t state_offset(const Recurrence& problem, const StatePart& part, int64_t head) {
  return ((part.batch * problem.heads + head) * problem.width + part.first_row) * problem.key_width;
}

}  // namespace brazen::cpu::BRAZEN_ISA
