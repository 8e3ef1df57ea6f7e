// Mamba's scan, with a channel in each lane. Every element has its own decay, so no matrix product
// can stand for several steps. States and rates are transposed: (N, channels).

#include "cpu/simd/recurrent/checkpoints.h"
#include "cpu/simd/recurrent/operands.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

constexpr int64_t kBlock = SelectiveScan::kBlock;
constexpr int64_t kPrefetchSteps = 8;

/// One sequence's block of channels.
struct Block {
  Block(const SelectiveScan& scan, int64_t sequence, int64_t first_channel)
      : problem(scan),
        batch(sequence),
        first(first_channel),
        count(least(scan.channels - first, kBlock)),
        size(scan.size),
        state_offset((batch * scan.channels + first) * size),
        rates(size, kBlock) {
    transpose(scan.rate + first * size, size, count, size, rates);
    convert_row(scan.skip + first, skips, count);
  }

  void read(const StepRows& rows, int64_t step, float* out) const {
    read_row(rows, {batch, step, 0}, first, count, out);
    if (step + kPrefetchSteps < problem.steps) {
      prefetch_row(rows, {batch, step + kPrefetchSteps, 0}, first, count);
    }
  }
  void write(const float* values, const StepRows& rows, int64_t step) const {
    write_row(values, first, count, rows, {batch, step, 0});
  }
  void read_step(int64_t step) {
    read(problem.x, step, xs);
    read(problem.step, step, step_sizes);
    b = problem.b + (batch * problem.steps + step) * size;
    c = problem.c + (batch * problem.steps + step) * size;
  }

  /// Takes a step, and leaves its outputs. `next` may be `state`.
  void advance(int64_t step, MatrixView state, MatrixView next) {
    read_step(step);
    for (int64_t at = 0; at < count; at += kLanes) {
      const F32 x = load<F32>(xs + at), step_size = load<F32>(step_sizes + at);
      const F32 write = x * step_size;
      F32 sum = x * load<F32>(skips + at);
      for (int64_t n = 0; n < size; ++n) {
        const F32 value = fma(state.get(n, at), exp(step_size * rates.get(n, at)), write * b[n]);
        next.put(n, at, value);
        sum = fma(value, splat(c[n]), sum);
      }
      store(outputs + at, sum);
    }
  }

  const SelectiveScan& problem;
  const int64_t batch, first, count, size, state_offset;
  Matrix rates;
  const float *b = nullptr, *c = nullptr;
  alignas(64) float skips[kBlock] = {}, xs[kBlock] = {}, step_sizes[kBlock] = {}, outputs[kBlock];
};

void forward(const SelectiveScan& problem, int64_t batch, int64_t first, float* state,
             const StepRows& out) {
  [[maybe_unused]] const FlushSubnormals flush;
  Block block(problem, batch, first);
  const MatrixView stored{state + block.state_offset, block.size};
  const Matrix own(block.size, kBlock);
  transpose(stored, block.count, block.size, own);
  for (int64_t step = 0; step < problem.steps; ++step) {
    block.advance(step, own, own);
    block.write(block.outputs, out, step);
  }
  transpose(own, block.size, block.count, stored);
}

/// Takes one step back, from the state before it.
void step_backward(Block& block, int64_t step, MatrixView state, MatrixView d_state,
                   MatrixView d_rates, const ScanCotangents& cotangents) {
  alignas(64) float d_outputs[kBlock], d_writes[kBlock] = {}, d_sizes[kBlock] = {};
  const MatrixView d_write{d_writes, 0}, d_size{d_sizes, 0};
  block.read_step(step);
  block.read(cotangents.out, step, d_outputs);
  for (int64_t n = 0; n < block.size; ++n) {
    F32 d_b{}, d_c{};
    for (int64_t at = 0; at < block.count; at += kLanes) {
      const F32 step_size = load<F32>(block.step_sizes + at), d_output = load<F32>(d_outputs + at);
      const F32 write = load<F32>(block.xs + at) * step_size, rate = block.rates.get(n, at);
      const F32 decay = exp(step_size * rate), decayed = state.get(n, at) * decay;
      const F32 d_value = fma(d_output, splat(block.c[n]), d_state.get(n, at));
      const F32 d_exponent = d_value * decayed;
      d_c = fma(d_output, fma(write, splat(block.b[n]), decayed), d_c);
      d_b = fma(d_value, write, d_b);
      d_write.add(0, at, d_value * block.b[n]);
      d_size.add(0, at, d_exponent * rate);
      d_rates.add(n, at, d_exponent * step_size);
      d_state.put(n, at, d_value * decay);
    }
    cotangents.b[step * block.size + n] = sum_lanes(d_b);
    cotangents.c[step * block.size + n] = sum_lanes(d_c);
  }
  for (int64_t at = 0; at < block.count; at += kLanes) {
    const F32 skipped = load<F32>(d_outputs + at) * load<F32>(block.skips + at);
    d_size.add(0, at, d_write.get(0, at) * load<F32>(block.xs + at));
    d_write.put(0, at, fma(d_write.get(0, at), load<F32>(block.step_sizes + at), skipped));
  }
  block.write(d_writes, cotangents.x, step);
  block.write(d_sizes, cotangents.step, step);
}

void backward(const SelectiveScan& problem, int64_t batch, int64_t first, const float* state,
              const ScanCotangents& cotangents) {
  [[maybe_unused]] const FlushSubnormals flush;
  Block block(problem, batch, first);
  const int64_t size = block.size;
  const Checkpoints states(problem.steps, size, kBlock);
  const Matrix d_state(size, kBlock), d_rates(size, kBlock);
  const MatrixView stored{cotangents.state + block.state_offset, size};
  transpose(state + block.state_offset, size, block.count, size, states.before(0));
  transpose(stored, block.count, size, d_state);
  states.reverse(
      [&](int64_t step) { block.advance(step, states.before(step), states.before(step + 1)); },
      [&](int64_t step) {
        step_backward(block, step, states.before(step), d_state, d_rates, cotangents);
      });
  transpose(d_state, size, block.count, stored);
  transpose(d_rates, size, block.count, {cotangents.rate + block.state_offset, size});
}

}  // namespace

constinit const ScanKernels scan_kernels{forward, backward};

}  // namespace brazen::cpu::BRAZEN_ISA
