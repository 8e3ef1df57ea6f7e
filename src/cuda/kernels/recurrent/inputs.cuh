#pragma once

// How the recurrent kernels find their head, and read its gates. Reading is apart from computing,
// so that a load can be in flight during other work.

#include "cuda/kernels/recurrent/args.h"
#include "cuda/kernels/reduce/online_softmax.cuh"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

/// A head of one sequence, by its number among those of the whole batch.
struct Head {
  Head(const RecurrenceArgs& args, int64_t index) : number(index), batch(index) {
    key_head = head = args.heads.split(batch);
    args.group.split(key_head);
  }

  template <class T>
  T* own(const Sequence& sequence, int64_t step) const {
    return sequence.at<T>(batch, step, head);
  }
  template <class T>
  T* keyed(const Sequence& sequence, int64_t step) const {
    return sequence.at<T>(batch, step, key_head);
  }

  /// Where a row starts among the states, and among the checkpoints.
  int64_t state_row(const RecurrenceArgs& args, int64_t row) const {
    return (number * args.rows + row) * args.key_width;
  }
  int64_t checkpoint_row(const RecurrenceArgs& args, int64_t chunk, int64_t row) const {
    return ((number * args.chunks.divisor + chunk) * args.rows + row) * args.key_width;
  }

  /// Zero for a step that is masked, or out of range.
  uint32_t counts(const RecurrenceArgs& args, int64_t step) const {
    if (step < args.begin || step >= args.end) return 0;
    return args.mask.data == nullptr ? 1 : *args.mask.at<uint8_t>(batch, step);
  }

  /// The bits of a float of any kind, for `to_float`. An absent input gives zero.
  uint32_t bits(const Sequence& sequence, int64_t step, int64_t feature = 0) const {
    if (sequence.data == nullptr) return 0;
    if (sequence.kind == FloatKind::single) return own<uint32_t>(sequence, step)[feature];
    return own<uint16_t>(sequence, step)[feature];
  }

  int64_t number, batch, head, key_head;
};

__forceinline__ float to_float(const Sequence& sequence, uint32_t bits) {
  if (sequence.kind == FloatKind::half) return widen(Half{static_cast<uint16_t>(bits)});
  return __uint_as_float(sequence.kind == FloatKind::bfloat ? bits << 16 : bits);
}

template <int kSweep, class T>
auto sweep_result() {
  if constexpr (kSweep == kOutputs) return T{};
  if constexpr (kSweep != kOutputs) return float{};
}
/// What a sweep over data of type T writes for each row and step.
template <int kSweep, class T>
using SweepResult = decltype(sweep_result<kSweep, T>());

struct Gates {
  float decay, beta;
};

/// All but `gate` are bits.
__forceinline__ Gates resolve_gates(const RecurrenceArgs& args, float gate, uint32_t beta,
                                    uint32_t log_rate, uint32_t step_bias) {
  Gates gates{gate, args.beta_kind == BetaKind::one ? 1 : to_float(args.beta, beta)};
  if (args.beta_kind == BetaKind::logit) gates.beta = 1 / (1 + expf(-gates.beta));
  if (args.log_rate.data == nullptr) return gates;
  gate += to_float(args.step_bias, step_bias);
  float step = fmaxf(gate, 0) + log1pf(expf(-fabsf(gate)));
  step = step < args.min_step ? args.min_step : step;
  step = step > args.max_step ? args.max_step : step;
  gates.decay = expf(-expf(to_float(args.log_rate, log_rate)) * step);
  if (args.beta_kind == BetaKind::step) gates.beta = step;
  return gates;
}

/// What multiplies a query or a key, given the sum of its squares.
__forceinline__ float norm_factor(const RecurrenceArgs& args, float squares) {
  return args.normalizes != 0 ? rsqrtf(squares + args.eps) : 1;
}

/// kSelective's decay.
__forceinline__ float selective_decay(float step, float rate) {
  return quick_exp2(step * (rate * kLog2E));
}

}  // namespace brazen::cuda
