#pragma once

// A sweep that takes a chunk of 16 steps at a time on the tensor cores, for kLinear and kDelta with
// one gate for each head, and bfloat16. Let G[t][s] be the product of the decays after step s, up
// to step t. `prepare_chunks` computes, for all chunks at once, what needs no state:
//
//   scores  = lower(Q K^T o G) diag(beta)
//   inverse = (I + strictly_lower(K K^T o G) diag(beta))^-1
//
// and four factors for each step. Then a warp keeps 16 rows of S as the sums of an `mma`. With a
// column for each step, everything that it computes is the left operand of the next product:
//
//   values  = (V + S K^T diag(read)) inverse^T        or V, for kLinear
//   outputs = S Q^T diag(query) + values scores^T
//   S       = S whole + values diag(write) K
//
// Back in time, `scores` has no beta, and `inverse` has it on the left:
//
//   values  = (V scores + S K^T diag(read)) inverse   with no inverse for kLinear
//   S       = S whole + V diag(query) Q + values diag(write) K      whose last term is kDelta's
//
// Decays are only multiplied, so any may be zero. q and k go to the tensor cores as they are
// stored. All other operands go as sums of two bfloat16 numbers, which keeps 16 of their bits.

#include "cuda/kernels/pipeline/multistage.cuh"
#include "cuda/kernels/recurrent/inputs.cuh"
#include "cuda/kernels/recurrent/squares.cuh"

namespace brazen::cuda {

/// A block is a warp, and has one chunk of one head.
template <bool kBack>
__global__ __launch_bounds__(kWarp) void prepare_chunks(
    const __grid_constant__ RecurrenceArgs args) {
  __shared__ alignas(16) float products[3][kChunkSteps][kChunkSteps + 4];  // K K^T, Q K^T, Q Q^T
  int64_t index = blockIdx.x;
  const int64_t chunk = args.chunks.split(index), first = args.begin + chunk * kChunkSteps;
  const Head head(args, index);
  // The first half of the warp has a column of `inverse` each, and the second one of `scores`.
  const int s = threadIdx.x % kChunkSteps, half = threadIdx.x / kChunkSteps;
  await_inputs();
  const bool counts = head.counts(args, first + s) != 0;
  const uint32_t gate = counts ? head.bits(args.gate, first + s) : 0;
  const uint32_t beta = counts ? head.bits(args.beta, first + s) : 0;
  const uint32_t log_rate = head.bits(args.log_rate, 0), step_bias = head.bits(args.step_bias, 0);
  const unsigned counted = __ballot_sync(kAllLanes, counts);

  // Both operands have their columns in the same order, so that order can suit the loads.
  Square sums[3] = {};
#pragma unroll 4
  for (int start = 0; start < args.key_width; start += 32) {
    const int column = start + 4 * lane_column();
    const auto read = [&](const Sequence& from) {
      return make_pack<2>([&](int r) {
        const bool valid = (counted >> lane_row(r) & 1) != 0 && column < args.key_width;
        const BFloat* at = head.keyed<BFloat>(from, first + lane_row(r)) + column;
        return valid ? bit_cast<Halves>(load_pack<8>(at)) : Halves{};
      });
    };
    const auto k = read(args.k), q = read(args.q);
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const auto left = [&](auto x) { return Halves{x[0][i], x[1][i], x[0][i + 1], x[1][i + 1]}; };
      const auto right = [&](auto x) { return Halves{x[0][i], x[0][i + 1], x[1][i], x[1][i + 1]}; };
      multiply(sums[0], left(k), right(k));
      multiply(sums[1], left(q), right(k));
      multiply(sums[2], left(q), right(q));
    }
  }
#pragma unroll
  for (int i = 0; i < 3 * 8; ++i)
    products[i / 8][square_row(i % 8)][square_column(i % 8)] = sums[i / 8][i % 8];
  __syncwarp();

  Gates gates = resolve_gates(args, to_float(args.gate, gate), beta, log_rate, step_bias);
  if (!counts) gates = {1, 0};
  const float key_norm = counts ? norm_factor(args, products[0][s][s]) : 0;
  const float query_norm = counts ? norm_factor(args, products[2][s][s]) * args.scale : 0;
  const float of_row = half == 1 ? query_norm : key_norm * (kBack ? gates.beta : 1);
  const float of_column = key_norm * (kBack ? 1 : gates.beta);
  float before = 1, after = 1;  // The decay through step s, and that since.
  auto column = make_pack<kChunkSteps>([&](int t) {
    const float decay = shuffle_from(gates.decay, t);
    const float factor = shuffle_from(of_row, half * kChunkSteps + t);
    before *= t <= s ? decay : 1;
    after *= t > s ? decay : 1;
    return t + half > s ? products[half][t][s] * factor * of_column * after : 0;
  });
  __syncwarp();
#pragma unroll
  for (int t = 0; t < kChunkSteps; ++t) products[half][t][s] = column[t];
  __syncwarp();
  if (half == 0) {
#pragma unroll
    for (int t = 0; t < kChunkSteps; ++t) {
      column[t] = t == s ? 1 : 0;
#pragma unroll
      for (int j = 0; j < t; ++j) column[t] -= products[0][t][j] * column[j];
    }
  }

  ChunkColumn& out = args.columns[int64_t{blockIdx.x} * kChunkSteps + s];
  const auto parts = split(column);
#pragma unroll
  for (int part = 0; part < 2; ++part)
    store_pack(half == 0 ? out.inverse[part] : out.scores[part],
               bit_cast<Pack<uint16_t, kChunkSteps>>(parts[part]));
  if (half == 1) return;
  out.factors = {kBack ? after : -before * key_norm, before * query_norm,
                 kBack ? -before * gates.beta : after * of_column, before * after};
}

/// kWidth is the keys' width, padded to a multiple of 64.
template <int kRule, int kSweep, int kWidth>
__global__ __launch_bounds__(kSweepThreads) void chunked_sweep(
    const __grid_constant__ RecurrenceArgs args) {
  constexpr bool kBack = kSweep == kCotangents, kReadsKeys = kBack || kRule == kDelta;
  constexpr int kSquares = kWidth / 16, kCopiers = kSweepThreads / kChunkSteps;
  /// Its size puts the rows of an 8 by 8 tile in different banks.
  struct Step {
    BFloat q[kWidth], k[kWidth], v[kChunkedRows];
    ChunkColumn column;
  };
  static_assert(sizeof(Step) % 128 == 16 && kChunkedRows == 8 * kCopiers);
  const auto stages = shared_memory<Step[kChunkSteps]>();

  int64_t index = blockIdx.x;
  const int64_t first_row = args.row_tiles.split(index) * kChunkedRows;
  const Head head(args, index);
  const int own = threadIdx.x / kWarp * 16;
  const int rows = min(args.rows - first_row, int64_t{kChunkedRows});
  const int64_t chunks = args.chunks.divisor, first_chunk = kBack ? chunks - 1 : 0;
  const int64_t first_step = args.begin + first_chunk * kChunkSteps;
  constexpr int kStride = kBack ? -kChunkSteps : kChunkSteps;

  // Some threads copy each step. They read its mask a chunk sooner still. A warp is alone on its
  // scheduler, so addresses are stepped and not computed again.
  const int slot = threadIdx.x / kCopiers, part = threadIdx.x % kCopiers * 8;
  int64_t step = first_step + slot, uncopied = chunks;
  const BFloat* q = head.keyed<BFloat>(args.q, step) + part;
  const BFloat* k = head.keyed<BFloat>(args.k, step) + part;
  const BFloat* v_from = head.own<BFloat>(args.v, step) + first_row + part;
  const ChunkColumn* column =
      args.columns + (head.number * chunks + first_chunk) * kChunkSteps + slot;
  await_inputs();
  uint32_t counts = head.counts(args, step);
  const auto copy = [&](int stage) {
    if (--uncopied < 0) return;
    pin(counts);  // A comparison beside the load would wait there.
    Step& to = stages[stage][slot];
#pragma unroll
    for (int at = 0; at < kWidth; at += 8 * kCopiers) {
      const bool valid = counts != 0 && part + at < args.key_width;
      if (kSweep != kStates) cp_async(to.q + part + at, q + at, valid);
      cp_async(to.k + part + at, k + at, valid);
    }
    cp_async(to.v + part, v_from, counts != 0 && part < rows);
    cp_async(reinterpret_cast<BFloat*>(&to.column) + part,
             reinterpret_cast<const BFloat*>(column) + part);
    if (part == 0) cp_async(&to.column.factors, &column->factors);
    q += kStride * args.q.step_stride;
    k += kStride * args.k.step_stride;
    v_from += kStride * args.v.step_stride;
    column += kStride;
    counts = head.counts(args, step += kStride);
  };
  Multistage<kChunkedStages> pipeline;
  pipeline.prime(copy);

  Square state[kSquares] = {};
  const auto for_each_pair = [&](auto* corner, auto visitor) {
#pragma unroll
    for (int i = 0; i < 8 * kSquares; i += 2) {
      const int row = own + square_row(i % 8), column = i / 8 * 16 + square_column(i % 8);
      if (row < rows && column < args.key_width)
        visitor(corner + row * args.key_width + column, state[i / 8][i % 8],
                state[i / 8][i % 8 + 1]);
    }
  };
  const auto save = [&](float* corner) {
    for_each_pair(corner,
                  [](float* to, float x, float y) { store_pack(to, Pack<float, 2>{x, y}); });
  };
  for_each_pair(args.first_state + head.state_row(args, first_row),
                [](const float* from, float& x, float& y) {
                  const auto pair = load_pack<2>(from);
                  x = pair[0], y = pair[1];
                });
  const float skip = to_float(args.skip, head.bits(args.skip, 0));

  using Out = SweepResult<kSweep, BFloat>;
  Out* out = head.own<Out>(args.out, first_step + lane_column()) + first_row + own + lane_row(0);
  for (int64_t first = first_step; first >= args.begin && first < args.end;
       first += kStride, out += kStride * args.out.step_stride) {
    const Step* steps = stages[pipeline.take()];
    __syncthreads();
    pipeline.fill(copy);
    if (own >= rows) continue;
    if (kSweep != kOutputs && args.checkpoints != nullptr)
      save(args.checkpoints +
           head.checkpoint_row(args, (first - args.begin) / kChunkSteps, first_row));

    const auto factors =
        make_pack<8>([&](int i) { return steps[square_column(i)].column.factors; });
    const Square v =
        make_pack<8>([&](int i) { return widen(steps[square_column(i)].v[own + square_row(i)]); });
    // The rows of a matrix of `prepare_chunks` lie across the steps.
    const auto times_matrix = [&](Square sums, const Square& left, const auto& parts) {
      multiply(sums, split(left),
               Split{load_right<!kBack, sizeof(Step)>(parts[0]),
                     load_right<!kBack, sizeof(Step)>(parts[1])});
      return sums;
    };

    // Each part of the state has sums of its own, which halves the chains of `mma`.
    Square keyed[2] = {}, queried[2] = {};
#pragma unroll
    for (int n = 0; n < kSquares && (kReadsKeys || kSweep == kOutputs); ++n) {
      const Split parts = split(state[n]);
      const auto read = [&](Square(&sums)[2], const BFloat* vectors) {
        const Halves right = load_right<false, sizeof(Step)>(vectors + 16 * n);
        multiply(sums[0], parts[0], right);
        multiply(sums[1], parts[1], right);
      };
      if constexpr (kReadsKeys) read(keyed, steps->k);
      if constexpr (kSweep == kOutputs) read(queried, steps->q);
    }
    Square values = v;
    if constexpr (kBack) values = times_matrix(Square{}, v, steps->column.scores);
    if constexpr (kReadsKeys) {
      values = make_pack<8>(
          [&](int i) { return values[i] + factors[i].read * (keyed[0][i] + keyed[1][i]); });
    }
    if constexpr (kRule == kDelta) values = times_matrix(Square{}, values, steps->column.inverse);

    const Split written = split(make_pack<8>([&](int i) { return values[i] * factors[i].write; }));
    const Split asked = split(make_pack<8>([&](int i) { return v[i] * factors[i].query; }));
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      // The tensor cores round towards zero, so they do not add to the state.
      Square gain = {};
      if constexpr (kBack) multiply(gain, asked, load_right<true, sizeof(Step)>(steps->q + 16 * n));
      if constexpr (!kBack || kRule == kDelta)
        multiply(gain, written, load_right<true, sizeof(Step)>(steps->k + 16 * n));
      state[n] = make_pack<8>([&](int i) { return state[n][i] * factors[0].whole + gain[i]; });
    }

    const auto write = [&](const Square& results) {
      const int count = min(args.end - first, int64_t{kChunkSteps});
      const auto rounded = narrow_pack<Out>(results);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (square_column(i) < count && own + square_row(i) < rows)
          out[(i / 4 * 8 + i % 2) * args.out.step_stride + i / 2 % 2 * 8] = rounded[i];
      }
    };
    if constexpr (kSweep == kOutputs) {
      const Square earlier = make_pack<8>(
          [&](int i) { return factors[i].query * (queried[0][i] + queried[1][i]) + skip * v[i]; });
      write(times_matrix(earlier, values, steps->column.scores));
    } else if constexpr (kReadsKeys) {
      write(values);
    }
  }
  save(args.last_state + head.state_row(args, first_row));
}

}  // namespace brazen::cuda
