#pragma once

// The last pass of the vjp. The two sweeps have left the state before each chunk, its cotangent
// after, and all that a step sums along a row. What remains of each element's history needs no
// other element. So a lane takes one column of a chunk, and goes down the rows. It runs each
// element forward, keeps its 16 values in registers, and runs its cotangent back.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/recurrent/inputs.cuh"

namespace brazen::cuda {

/// A block is a warp.
template <class T, int kRule, bool kGatesColumns>
__global__ __launch_bounds__(kWarp) void recurrence_gradients(
    const __grid_constant__ RecurrenceGradientArgs args) {
  /// What a row has at a step.
  struct alignas(16) Row {
    float write, d_out;
    float first, second;  // kDelta: v's cotangent. kLowRank: the probe, and its cotangent.
                          // kSelective: beta, and its cotangent.
  };
  __shared__ Row rows[kWarp][kChunkSteps + 1];
  __shared__ float elements[kRule == kSelective ? 3 : 2][kWarp][kWarp];
  using History = Pack<float, kChunkSteps>;

  const int lane = threadIdx.x;
  int64_t index = blockIdx.x;
  const int64_t column_tile = args.column_tiles.split(index), column = column_tile * kWarp + lane;
  const int64_t row_tile = args.row_tiles.split(index), chunk = args.chunks.split(index);
  const Head head(args, index);
  const int64_t first = args.begin + chunk * kChunkSteps;
  const int count = min(args.end - first, int64_t{kChunkSteps});
  const bool has_column = column < args.key_width;
  await_inputs();
  const unsigned counted = __ballot_sync(kAllLanes, head.counts(args, first + lane) != 0);
  const auto counts = [&](int t) { return (counted >> t & 1) != 0; };
  const auto history = [&](const Sequence& of) {
    return make_pack<kChunkSteps>([&](int t) {
      return counts(t) && has_column ? widen(head.keyed<T>(of, first + t)[column]) : 0;
    });
  };
  const History q = history(args.q), k = history(args.k);
  const History a = kRule == kLowRank ? history(args.a) : History{};
  const History b = kRule == kLowRank ? history(args.b) : History{};
  History decays = make_pack<kChunkSteps>([&](int t) {
    if (kRule == kSelective || !counts(t) || !has_column) return 1.0F;
    return head.own<float>(args.gate, first + t)[kGatesColumns ? column : 0];
  });
  History d_q = {}, d_k = {}, d_a = {}, d_b = {}, d_decays = {};
  float d_beta = 0;  // Of the step that has this lane's number.

  const int64_t end = min((row_tile + 1) * args.tile_rows, args.rows);
  for (int64_t top = row_tile * args.tile_rows; top < end; top += kWarp) {
    const int height = min(end - top, int64_t{kWarp});
    const int64_t corner = head.checkpoint_row(args, chunk, top) + column;
    for (int r = 0; r < height; ++r) {
      const int64_t down = r * args.key_width;
      cp_async<4>(&elements[0][r][lane], args.checkpoints + corner + down, has_column);
      cp_async<4>(&elements[1][r][lane], args.d_checkpoints + corner + down, has_column);
      if constexpr (kRule == kSelective)
        cp_async<4>(&elements[2][r][lane], args.rates + top * args.key_width + down + column,
                    has_column);
    }
    cp_async_commit();

    // Here a lane has a row. It reads a few steps before it writes any, so the loads overlap.
    const int64_t row = top + lane;
    const bool has_row = lane < height, gives_rows = column_tile == 0;
#pragma unroll 1
    for (int start = 0; start < kChunkSteps; start += 4) {
      const auto read = [&]<class From>(From, const Sequence& of, bool is_used,
                                        bool by_row = true) {
        return make_pack<4>([&](int i) {
          if (!is_used || !has_row || !counts(start + i)) return 0.0F;
          return widen(head.own<From>(of, first + start + i)[by_row ? row : 0]);
        });
      };
      const auto v = read(T{}, args.v, kRule != kDelta), d_out = read(T{}, args.d_out, true);
      const auto betas =
          kRule == kSelective ? read(T{}, args.beta, true) : read(0.0F, args.beta, true, false);
      const auto probes = read(0.0F, args.probes, kRule == kDelta || kRule == kLowRank);
      const auto d_writes = read(0.0F, args.d_writes, true);
      const auto d_probes = read(0.0F, args.d_probes, kRule == kLowRank);
      const float skip = kRule == kSelective && has_row ? args.skip.at<float>(0, 0)[row] : 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int t = start + i;
        const float value = kRule == kDelta ? probes[i] : v[i], d_v = betas[i] * d_writes[i];
        const float of_beta = gives_rows ? d_writes[i] * value : 0;
        rows[lane][t] = {betas[i] * value, d_out[i],
                         kRule == kDelta     ? d_v
                         : kRule == kLowRank ? probes[i]
                                             : betas[i],
                         kRule == kLowRank ? d_probes[i] : of_beta};
        if (!gives_rows) continue;
        if (has_row && t < count)
          head.own<T>(args.d_v, first + t)[row] = narrow<T>(d_v + skip * d_out[i]);
        const float sum = kRule == kSelective ? 0 : warp_sum(of_beta);
        if (lane == t) d_beta += sum;
      }
    }
    cp_async_wait<0>();
    __syncwarp();

#pragma unroll 1
    for (int r = 0; r < height; ++r) {
      const float rate = kRule == kSelective ? elements[2][r][lane] : 0;
      float state = elements[0][r][lane], d_state = elements[1][r][lane];
      float d_rate = 0, d_step = 0;
      const History before = make_pack<kChunkSteps>([&](int t) {
        const Row at = rows[r][t];
        const float old = state;
        if constexpr (kRule == kSelective) decays[t] = selective_decay(at.first, rate);
        state = state * decays[t] + at.write * k[t];
        if constexpr (kRule == kLowRank) state += at.first * b[t];
        d_q[t] += state * at.d_out;
        return old;
      });
      // There are no registers to keep the row, and this makes the compiler read it again.
      if constexpr (kRule == kLowRank) __syncwarp();
#pragma unroll
      for (int t = kChunkSteps - 1; t >= 0; --t) {
        const Row at = rows[r][t];
        d_state += at.d_out * q[t];
        d_k[t] += d_state * at.write;
        if constexpr (kRule == kDelta) {
          d_k[t] -= at.first * (before[t] * decays[t]);
          d_state -= at.first * k[t];
        }
        if constexpr (kRule == kLowRank) {
          d_b[t] += d_state * at.first;
          d_a[t] += before[t] * at.second;
        }
        d_decays[t] += d_state * before[t];
        d_state *= decays[t];
        if constexpr (kRule == kLowRank) d_state += at.second * a[t];
        if constexpr (kRule == kSelective) {
          d_rate += d_state * before[t] * at.first;
          const float sum = warp_sum(d_state * before[t] * rate);
          if (lane == t) d_step = sum;
        }
      }
      if constexpr (kRule == kSelective) {
        __syncwarp();
        if (lane < kChunkSteps) rows[r][lane].second += d_step;
        // No other thread of this launch has the element, so the order of sums is fixed.
        const int64_t at =
            ((chunk * args.batches + head.batch) * args.rows + top + r) * args.key_width;
        if (has_column) atomicAdd(args.d_rates + at + column, d_rate);
      }
    }
    __syncwarp();
    for (int t = 0; t < count && kRule == kSelective && has_row; ++t)
      args.d_beta.at<float>(head.batch, first + t, column_tile)[row] = rows[lane][t].second;
  }

#pragma unroll
  for (int t = 0; t < kChunkSteps; ++t) {
    const auto write = [&](const Sequence& to, float value) {
      if (t < count && has_column)
        to.at<float>(head.batch, first + t, head.head + row_tile)[column] = counts(t) ? value : 0;
    };
    write(args.d_q, d_q[t]);
    write(args.d_k, d_k[t]);
    if constexpr (kRule == kLowRank) write(args.d_a, d_a[t]);
    if constexpr (kRule == kLowRank) write(args.d_b, d_b[t]);
    if constexpr (kGatesColumns) write(args.d_gate, d_decays[t]);
    if constexpr (!kGatesColumns && kRule != kSelective) {
      const float sum = warp_sum(d_decays[t]);
      if (t < count && lane == 0)
        head.own<float>(args.d_gate, first + t)[column_tile] = counts(t) ? sum : 0;
    }
  }
  if (kRule != kSelective && column_tile == 0 && lane < count)
    *head.own<float>(args.d_beta, first + lane) = d_beta;
}

}  // namespace brazen::cuda
