// A recurrence's forward pass, by steps and by chunks.

#include "cpu/simd/recurrent/chunk.h"
#include "cpu/workspace.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

struct StepOperands {
  int64_t key_width;
  float *q, *k, *decays, *a, *b;
  float beta, skip;
  bool has_skip;
};

/// Updates kRows rows of the state, and replaces their values with their outputs.
template <Rule kRule, int kRows>
BRAZEN_INLINE void step_rows(const StepOperands& step, float* state, float* values) {
  const int64_t width = step.key_width;
  F32 reads[kRows] = {}, writes[kRows], sums[kRows] = {};
  if constexpr (kRule != Rule::linear) {
    for_each_vector(width, [&](auto at) BRAZEN_INLINE_LAMBDA {
      const F32 reader =
          kRule == Rule::delta ? at.get(step.k) * at.get(step.decays) : at.get(step.a);
      BRAZEN_UNROLL
      for (int i = 0; i < kRows; ++i) reads[i] = fma(at.get(state + i * width), reader, reads[i]);
    });
  }
  BRAZEN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const float read = kRule == Rule::linear ? 0 : sum_lanes(reads[i]);
    reads[i] = splat(read);
    writes[i] = splat((kRule == Rule::delta ? values[i] - read : values[i]) * step.beta);
  }
  for_each_vector(width, [&](auto at) BRAZEN_INLINE_LAMBDA {
    const F32 q = at.get(step.q), k = at.get(step.k), decay = at.get(step.decays);
    BRAZEN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      // The weights that a model reads between two steps push its states out of every cache.
      constexpr int64_t kAhead = 4096;
      prefetch(state + i * width + at.at, kAhead);
      F32 next = fma(writes[i], k, at.get(state + i * width) * decay);
      if constexpr (kRule == Rule::low_rank) next = fma(reads[i], at.get(step.b), next);
      at.put(state + i * width, next);
      sums[i] = fma(next, q, sums[i]);
    }
  });
  BRAZEN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    values[i] = sum_lanes(sums[i]) + (step.has_skip ? step.skip * values[i] : 0);
  }
}

void by_steps(const Recurrence& problem, const StatePart& part, float* state, const StepRows& out) {
  [[maybe_unused]] const FlushSubnormals flush;
  const int64_t head = part.first_head, width = problem.key_width;
  Workspace memory(5 * padded(width) + padded(part.rows));
  const MatrixView rows{memory.data(), padded(width)};
  StepOperands operands{width, rows[0], rows[1], rows[2], rows[3], rows[4], 0, 0, false};
  operands.has_skip = problem.params.has_skip != 0;
  if (operands.has_skip) operands.skip = read_scalar(problem.skip, {0, 0, head});
  float* values = rows[5];
  state += state_offset(problem, part, head);

  for (const int64_t& step : part.steps) {
    const Place place{part.batch, step, head}, key{part.batch, step, head / problem.group};
    float decay[kLanes] = {}, beta[kLanes] = {};
    read_gates(problem, part.batch, {&step, 1}, head, decay, beta);
    operands.beta = beta[0];
    read_decays(problem, place, decay[0], operands.decays);
    read_key(problem, problem.q, key, static_cast<float>(problem.params.scale), operands.q);
    read_key(problem, problem.k, key, 1, operands.k);
    read_row(problem.v, place, part.first_row, part.rows, values);
    visit_rule(problem.params.rule, [&]<Rule kRule>() {
      if constexpr (kRule == Rule::low_rank) {
        read_row(problem.a, key, 0, width, operands.a);
        read_row(problem.b, key, 0, width, operands.b);
      }
      constexpr int kRows = 4;
      int64_t row = 0;
      for (; row + kRows <= part.rows; row += kRows) {
        step_rows<kRule, kRows>(operands, state + row * width, values + row);
      }
      for (; row < part.rows; ++row)
        step_rows<kRule, 1>(operands, state + row * width, values + row);
    });
    write_row(values, part.first_row, part.rows, out, place);
  }
}

void by_chunks(const Recurrence& problem, const StatePart& part, float* state,
               const StepRows& out) {
  [[maybe_unused]] const FlushSubnormals flush;
  const int64_t width = problem.key_width;
  const Matrix states(part.heads * padded(width), part.rows);
  const auto own = [&](int64_t i) { return states.from(i * padded(width)); };
  const auto stored = [&](int64_t i) {
    return MatrixView{state + state_offset(problem, part, part.first_head + i), width};
  };
  for (int64_t i = 0; i < part.heads; ++i) transpose(stored(i), part.rows, width, own(i));
  visit_rule(problem.params.rule, [&]<Rule kRule>() {
    Chunk<kRule> chunk(problem, part, !shares_products(problem));
    for (int64_t number = 0; number < chunk.count(); ++number) {
      chunk.read_keys(number);
      for (int64_t i = 0; i < part.heads; ++i) {
        chunk.read_head(part.first_head + i);
        chunk.solve(own(i), true);
        chunk.emit(part.first_head + i, out);
        chunk.advance(own(i), own(i));
      }
    }
  });
  for (int64_t i = 0; i < part.heads; ++i) transpose(own(i), width, part.rows, stored(i));
}

}  // namespace

constinit const RecurrenceKernels recurrence_kernels{by_steps, by_chunks};

}  // namespace brazen::cpu::BRAZEN_ISA
