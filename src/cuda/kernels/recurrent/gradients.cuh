#pragma once

// The last pass of the vjp. The two sweeps have left the state before each chunk, its cotangent
// after, and all that a step sums along a row. What remains to be done for a column of the state
// needs no other column. So a block is a warp, and each lane takes one column through one chunk.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/recurrent/inputs.cuh"

namespace brazen::cuda {

/// A number for each step of a chunk.
using History = Pack<float, kChunkSteps>;

/// A block's share, and how it gets to shared memory.
template <class T, int kRule>
struct ChunkTile {
  /// The cotangents of what a row gives at each step, and what multiplies k and b to add to it.
  /// kDelta's second read is (S decay) k. kSelective has beta's cotangent and beta there.
  struct Row {
    History reads[2], writes[2];
    float padding[4];
  };
  struct Shared {
    Row rows[kWarp];
    /// The state, its cotangent, and kSelective's rates.
    float elements[kRule == kSelective ? 3 : 2][kWarp][kWarp];
  };

  __forceinline__ explicit ChunkTile(const RecurrenceGradientArgs& given,
                                     int64_t index = blockIdx.x)
      : args(given),
        column_tile(args.column_tiles.split(index)),
        row_tile(args.row_tiles.split(index)),
        chunk(args.chunks.split(index)),
        head(args, index) {
    await_inputs();
    counted = __ballot_sync(kAllLanes, head.counts(args, first + lane) != 0);
  }

  bool counts(int t) const { return (counted >> t & 1) != 0; }

  /// The numbers of some steps from `start` on. Those that do not count give `otherwise`.
  template <int kCount, class From>
  __forceinline__ auto read(const From* at, int64_t stride, int start, bool exists,
                            From otherwise = {}) const {
    const unsigned wanted = exists ? counted >> start : 0;
    return widen_pack(make_pack<kCount>([&](int i) {
      const From* from = at;
      at += stride;
      return (wanted >> i & 1) != 0 ? *from : otherwise;
    }));
  }
  /// This lane's column of q, k, a or b.
  __forceinline__ History history(const Sequence& of) const {
    return read<kChunkSteps>(head.keyed<T>(of, first) + column, of.step_stride, 0, has_column);
  }
  __forceinline__ void write(const Sequence& to, const History& values) const {
    float* at = to.at<float>(head.batch, first, head.head + row_tile) + column;
#pragma unroll
    for (int t = 0; t < kChunkSteps; ++t, at += to.step_stride) {
      if (t < count && has_column) *at = counts(t) ? values[t] : 0;
    }
  }

  /// Calls `visitor(top, height)` with each run of rows in shared memory. On the way it gives v's
  /// cotangent, and returns beta's for the step that has this lane's number.
  __forceinline__ float for_each_run(Shared& shared, auto visitor) const {
    float d_beta = 0;
    const int64_t end = min((row_tile + 1) * args.tile_rows, args.rows);
    for (int64_t top = row_tile * args.tile_rows; top < end; top += kWarp) {
      const int height = min(end - top, int64_t{kWarp});
      const int64_t corner = head.checkpoint_row(args, chunk, top) + column;
      const float* sources[] = {args.checkpoints + corner, args.d_checkpoints + corner,
                                args.rates + top * args.key_width + column};
      for (int r = 0; r < height; ++r) {
#pragma unroll
        for (int i = 0; i < (kRule == kSelective ? 3 : 2); ++i)
          cp_async<4>(&shared.elements[i][r][lane], sources[i] + r * args.key_width, has_column);
      }
      cp_async_commit();
#pragma unroll 1
      for (int start = 0; start < kChunkSteps; start += kAtOnce)
        d_beta += stage(shared.rows[lane], top + lane, lane < height, start);
      cp_async_wait<0>();
      __syncwarp();
      visitor(top, height);
      __syncwarp();
    }
    return d_beta;
  }

  /// Here a lane has a row. It reads some steps before it writes any, so that the loads overlap.
  static constexpr int kAtOnce = 8;
  __forceinline__ float stage(Row& to, int64_t row, bool has_row, int start) const {
    const auto read = [&]<class From>(From, const Sequence& of, bool is_used, bool by_row = true) {
      return this->read<kAtOnce>(head.own<From>(of, first + start) + (by_row ? row : 0),
                                 of.step_stride, start, is_used && has_row);
    };
    const auto v = read(T{}, args.v, kRule != kDelta), d_out = read(T{}, args.d_out, true);
    const auto betas =
        kRule == kSelective ? read(T{}, args.beta, true) : read(0.0F, args.beta, true, false);
    const auto probes = read(0.0F, args.probes, kRule == kDelta || kRule == kLowRank);
    const auto d_writes = read(0.0F, args.d_writes, true);
    const auto d_probes = read(0.0F, args.d_probes, kRule == kLowRank);
    const float skip = kRule == kSelective && has_row ? args.skip.at<float>(0, 0)[row] : 0;
    const auto values = kRule == kDelta ? probes : v;
    const auto d_betas = make_pack<kAtOnce>([&](int i) { return d_writes[i] * values[i]; });
    const auto put = [&](History& into, auto value) {
      store_pack(&into[start], make_pack<kAtOnce>(value));
    };
    put(to.reads[0], [&](int i) { return d_out[i]; });
    put(to.writes[0], [&](int i) { return betas[i] * values[i]; });
    put(to.writes[1], [&](int i) { return kRule == kSelective ? betas[i] : probes[i]; });
    put(to.reads[1], [&](int i) {
      if (kRule == kSelective) return column_tile == 0 ? d_betas[i] : 0;
      return kRule == kDelta ? -betas[i] * d_writes[i] : d_probes[i];
    });
    float d_beta = 0;
    if (column_tile != 0) return d_beta;
    T* d_v = head.own<T>(args.d_v, first + start) + row;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, d_v += args.d_v.step_stride) {
      const int t = start + i;
      if (has_row && t < count) *d_v = narrow<T>(betas[i] * d_writes[i] + skip * d_out[i]);
      const float sum = kRule == kSelective ? 0 : warp_sum(d_betas[i]);
      if (lane == t) d_beta = sum;
    }
    return d_beta;
  }

  const RecurrenceGradientArgs& args;
  int64_t column_tile, row_tile, chunk;
  Head head;
  int64_t first = args.begin + chunk * kChunkSteps;
  int count = min(args.end - first, int64_t{kChunkSteps});
  int lane = threadIdx.x, column = column_tile * kWarp + lane;
  bool has_column = column < args.key_width;
  unsigned counted;
};

/// All the rows of a column decay alike. So the dot product of the column with a read's cotangent
/// follows the recurrence too, from that with the first state, and gains those with the writes.
/// The rows are needed only for these products, and then each read is a recurrence of one number.
template <class T, int kRule, bool kGatesColumns>
__global__ __launch_bounds__(kWarp, kRule == kLowRank ? 8 : 12) void recurrence_gradients(
    const __grid_constant__ RecurrenceGradientArgs args) {
  constexpr int kReads = kRule == kLinear ? 1 : 2, kWrites = kRule == kLowRank ? 2 : 1;
  __shared__ typename ChunkTile<T, kRule>::Shared shared;
  const ChunkTile<T, kRule> tile(args);
  const int lane = tile.lane;

  // The last state is read too, by its cotangent. For `read_writes`, each lane has one read.
  History read_first[kReads] = {}, last_writes[kWrites] = {}, read_writes[kWrites] = {};
  float last_first = 0;
  const auto add = [](History& sums, float factor, const History& terms) {
    sums = make_pack<kChunkSteps>([&](int t) { return sums[t] + factor * terms[t]; });
  };
  const float d_beta = tile.for_each_run(shared, [&](int64_t, int height) {
#pragma unroll 2
    for (int r = 0; r < height; ++r) {
      const auto& row = shared.rows[r];
      const float state = shared.elements[0][r][lane], d_last = shared.elements[1][r][lane];
      const float read = row.reads[lane / kChunkSteps][lane % kChunkSteps];
      last_first += d_last * state;
#pragma unroll
      for (int i = 0; i < kReads; ++i)
        add(read_first[i], state, load_pack<kChunkSteps>(row.reads[i].items));
#pragma unroll
      for (int i = 0; i < kWrites; ++i) {
        const History writes = load_pack<kChunkSteps>(row.writes[i].items);
        add(last_writes[i], d_last, writes);
        add(read_writes[i], read, writes);
      }
    }
  });
#pragma unroll
  for (int i = 0; i < kWrites; ++i) store_pack(shared.rows[lane].writes[i].items, read_writes[i]);
  __syncwarp();

  const History k = tile.history(args.k), b = kRule == kLowRank ? tile.history(args.b) : History{};
  const float* gates = tile.head.template own<float>(args.gate, tile.first);
  const History decays = tile.template read<kChunkSteps>(
      gates + (kGatesColumns ? tile.column : 0), args.gate.step_stride, 0, tile.has_column, 1.0F);
  History d_k = {}, d_b = {}, d_decays = {};
  // Runs a number through some steps and returns it, and runs its cotangent back.
  const auto trace = [&](float value, const History* writes, int steps, float cotangent) {
    const History before = make_pack<kChunkSteps>([&](int t) {
      const float old = value;
      if (t < steps) value = value * decays[t] + writes[0][t] * k[t];
      if (t < steps && kRule == kLowRank) value += writes[1][t] * b[t];
      return old;
    });
#pragma unroll
    for (int t = kChunkSteps - 1; t >= 0; --t) {
      if (t >= steps) continue;
      d_k[t] += cotangent * writes[0][t];
      if constexpr (kRule == kLowRank) d_b[t] += cotangent * writes[1][t];
      d_decays[t] += cotangent * before[t];
      cotangent *= decays[t];
    }
    return value;
  };
  trace(last_first, last_writes, kChunkSteps, 1);
  const History q = tile.history(args.q);
  tile.write(args.d_q, make_pack<kChunkSteps>([&](int t) {
               return trace(read_first[0][t], shared.rows[t].writes, t + 1, q[t]);
             }));
  if constexpr (kReads == 2) {
    const History a = kRule == kLowRank ? tile.history(args.a) : History{};
    const History d_a = make_pack<kChunkSteps>([&](int t) {
      return trace(read_first[1][t], shared.rows[kChunkSteps + t].writes, t,
                   kRule == kDelta ? decays[t] * k[t] : a[t]);
    });
    if constexpr (kRule == kLowRank) tile.write(args.d_a, d_a);
    if constexpr (kRule == kLowRank) tile.write(args.d_b, d_b);
    // kDelta's a is k times the decay.
#pragma unroll
    for (int t = 0; t < kChunkSteps && kRule == kDelta; ++t) {
      d_k[t] += d_a[t] * decays[t];
      d_decays[t] += d_a[t] * k[t];
    }
  }
  tile.write(args.d_k, d_k);
  if constexpr (kGatesColumns) tile.write(args.d_gate, d_decays);

  float d_gate = 0;
#pragma unroll
  for (int t = 0; t < kChunkSteps && !kGatesColumns; ++t) {
    const float sum = warp_sum(d_decays[t]);
    if (lane == t && tile.counts(t)) d_gate = sum;
  }
  if (lane >= tile.count) return;
  const Head& head = tile.head;
  if (!kGatesColumns) head.own<float>(args.d_gate, tile.first + lane)[tile.column_tile] = d_gate;
  if (tile.column_tile == 0) *head.own<float>(args.d_beta, tile.first + lane) = d_beta;
}

/// Each element has its own decays, so each is run forward, and its cotangent back.
template <class T>
__global__ __launch_bounds__(kWarp) void selective_gradients(
    const __grid_constant__ RecurrenceGradientArgs args) {
  __shared__ typename ChunkTile<T, kSelective>::Shared shared;
  const ChunkTile<T, kSelective> tile(args);
  const int lane = tile.lane;
  const History q = tile.history(args.q), k = tile.history(args.k);
  History d_q = {}, d_k = {};
  tile.for_each_run(shared, [&](int64_t top, int height) {
    const int64_t corner = (tile.chunk * args.batches + tile.head.batch) * args.rows + top;
#pragma unroll 1
    for (int r = 0; r < height; ++r) {
      auto& row = shared.rows[r];
      const History &d_out = row.reads[0], &writes = row.writes[0], &betas = row.writes[1];
      const float rate = shared.elements[2][r][lane];
      float state = shared.elements[0][r][lane], d_state = shared.elements[1][r][lane];
      const History decays =
          make_pack<kChunkSteps>([&](int t) { return selective_decay(betas[t], rate); });
      const History decayed = make_pack<kChunkSteps>([&](int t) {
        const float old = state * decays[t];
        state = old + writes[t] * k[t];
        d_q[t] += state * d_out[t];
        return old;
      });
      float d_rate = 0, d_beta = 0;
#pragma unroll
      for (int t = kChunkSteps - 1; t >= 0; --t) {
        d_state += d_out[t] * q[t];
        d_k[t] += d_state * writes[t];
        d_rate += d_state * decayed[t] * betas[t];
        const float sum = warp_sum(d_state * decayed[t] * rate);
        if (lane == t) d_beta = sum;
        d_state *= decays[t];
      }
      if (lane < kChunkSteps) row.reads[1][lane] += d_beta;
      // No other thread of this launch has the element, so the order of sums is fixed.
      if (tile.has_column)
        atomicAdd(args.d_rates + (corner + r) * args.key_width + tile.column, d_rate);
    }
    __syncwarp();
    for (int t = 0; t < tile.count && lane < height; ++t) {
      args.d_beta.at<float>(tile.head.batch, tile.first + t, tile.column_tile)[top + lane] =
          shared.rows[lane].reads[1][t];
    }
  });
  tile.write(args.d_q, d_q);
  tile.write(args.d_k, d_k);
}

}  // namespace brazen::cuda
