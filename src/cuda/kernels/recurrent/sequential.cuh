#pragma once

// A sweep that takes one step at a time, for every rule and dtype. A few lanes keep each row of the
// state. The steps are one long chain, so their inputs come a stage ahead: to registers while the
// stage before is at work, and then to shared memory as float32, with the gates and norms applied.

#include "cuda/kernels/recurrent/inputs.cuh"

namespace brazen::cuda {

/// Brings a stage of kSteps steps, with kLoaders neighbouring lanes for each. `Gate` is the type of
/// a gate for each column, or bool if a head has one. kWidth is the keys' width with its padding.
template <class T, class Gate, int kRule, int kWidth, int kPack, int kSteps>
class StepLoader {
 public:
  static constexpr bool kGatesColumns = !kIs<Gate, bool>;
  static constexpr int kRows = kSweepThreads / row_lanes(kWidth);

  /// A step that does not count has decays of 1, and zeros.
  struct Step {
    alignas(16) float q[kWidth], k[kWidth], decays[kGatesColumns ? kWidth : 1];
    alignas(16) float a[kRule == kLowRank ? kWidth : 1], b[kRule == kLowRank ? kWidth : 1];
    float v[kRows], betas[kRule == kSelective ? kRows : 1];
  };

  __forceinline__ StepLoader(const RecurrenceArgs& args, const Head& head, int64_t first_row)
      : args_(args), head_(head), first_row_(first_row), log_rate_(head.bits(args.log_rate, 0)) {
    biases_ = make_pack<kGatesColumns ? kLoads * kPack : 1>([&](int i) {
      const int column = kGatesColumns ? columns(0).at(i / kPack) + i % kPack : 0;
      return !kGatesColumns || column < args.key_width ? head.bits(args.step_bias, 0, column) : 0;
    });
  }

  /// Starts to read the stage that begins at step `first`.
  __forceinline__ void load(int64_t first) {
    const int64_t step = first + slot();
    held_ = {};
    if (!has(step)) return;
    const PackLayout layout = columns(args_.key_width);
    held_.counts = head_.counts(args_, step);
    held_.q.load(head_.keyed<T>(args_.q, step), 1, layout);
    held_.k.load(head_.keyed<T>(args_.k, step), 1, layout);
    held_.v.load(head_.own<T>(args_.v, step) + first_row_, 1, rows());
    if constexpr (kRule == kLowRank) {
      held_.a.load(head_.keyed<T>(args_.a, step), 1, layout);
      held_.b.load(head_.keyed<T>(args_.b, step), 1, layout);
    }
    if constexpr (kRule == kSelective) {
      held_.betas.load(head_.own<T>(args_.beta, step) + first_row_, 1, rows());
    } else {
      held_.beta = head_.bits(args_.beta, step);
      if constexpr (kGatesColumns) held_.gates.load(head_.own<Gate>(args_.gate, step), 1, layout);
      if constexpr (!kGatesColumns) held_.gate = head_.bits(args_.gate, step);
    }
  }

  /// Finishes what `load` started.
  __forceinline__ void store(Step* steps) {
    if (slot() >= kSteps) return;
    Step& step = steps[slot()];
    pin(held_.counts);  // A comparison in `load` would wait there.
    const bool counts = held_.counts != 0;
    const auto put = [&](float* to, auto value, float otherwise = 0) {
      store_packs<kPack, kLoads>(to, columns(kWidth),
                                 [&](int i) { return counts ? value(i) : otherwise; });
    };
    const auto put_vector = [&](float* to, const auto& packs, bool is_normed, float factor = 1) {
      const auto values = packs.widened();
      if (is_normed) {
        float squares = 0;
#pragma unroll
        for (const float value : values.items) squares += value * value;
        factor *= norm_factor(args_, warp_sum<kLoaders>(squares));
      }
      put(to, [&](int i) { return values[i] * factor; });
    };
    const auto put_rows = [&](float* to, const auto& packs) {
      store_packs<1, kValues>(to, {lane(), kLoaders, kRows},
                              [&](int i) { return counts ? widen(packs[i][0]) : 0; });
    };
    const auto resolve = [&](float gate, int i) {
      return resolve_gates(args_, gate, held_.beta, log_rate_, biases_[i]);
    };
    put_vector(step.q, held_.q, args_.normalizes != 0, args_.scale);
    put_vector(step.k, held_.k, args_.normalizes != 0);
    put_rows(step.v, held_.v);
    if constexpr (kRule == kLowRank) {
      put_vector(step.a, held_.a, false);
      put_vector(step.b, held_.b, false);
    }
    if constexpr (kRule == kSelective) {
      put_rows(step.betas, held_.betas);
    } else if (lane() == 0) {
      const Gates gates = resolve(to_float(args_.gate, held_.gate), 0);
      step.betas[0] = counts ? gates.beta : 0;
      if constexpr (!kGatesColumns) step.decays[0] = counts ? gates.decay : 1;
    }
    if constexpr (kGatesColumns) {
      const auto gates = held_.gates.widened();
      put(step.decays, [&](int i) { return resolve(gates[i], i).decay; }, 1);
    }
  }

  /// The other way: writes a stage's results, which have a number for each row.
  template <class Out>
  __forceinline__ void write(const Sequence& out, int64_t first,
                             const float (&results)[kSteps][kRows]) const {
    if (!has(first + slot())) return;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (rows().count(i) > 0) {
        head_.own<Out>(out, first + slot())[first_row_ + rows().at(i)] =
            narrow<Out>(results[slot()][rows().at(i)]);
      }
    }
  }

 private:
  static constexpr int kLoaders = kSteps < 4 ? kWarp : kSweepThreads / kSteps;
  static constexpr int kLoads = (kWidth / kPack + kLoaders - 1) / kLoaders;
  static constexpr int kValues = (kRows + kLoaders - 1) / kLoaders;

  static int slot() { return threadIdx.x / kLoaders; }
  static int lane() { return threadIdx.x % kLoaders; }
  static PackLayout columns(int width) { return {lane() * kPack, kLoaders * kPack, width}; }
  PackLayout rows() const {
    return {lane(), kLoaders, static_cast<int>(min(args_.rows - first_row_, int64_t{kRows}))};
  }
  bool has(int64_t step) const {
    return slot() < kSteps && step >= args_.begin && step < args_.end;
  }

  const RecurrenceArgs& args_;
  Head head_;
  int64_t first_row_;
  uint32_t log_rate_;
  Pack<uint32_t, kGatesColumns ? kLoads * kPack : 1> biases_;
  struct {
    Packs<T, kPack, kLoads> q, k, a, b;
    Packs<Gate, kPack, kLoads> gates;
    Packs<T, 1, kValues> v, betas;
    uint32_t counts, gate, beta;
  } held_;
};

/// kSteps divides a chunk.
template <class T, class Gate, int kRule, int kSweep, int kWidth, int kPack, int kSteps>
__global__ __launch_bounds__(kSweepThreads) void sequential_sweep(
    const __grid_constant__ RecurrenceArgs args) {
  using Loader = StepLoader<T, Gate, kRule, kWidth, kPack, kSteps>;
  constexpr bool kBack = kSweep == kCotangents, kProbes = kRule == kDelta || kRule == kLowRank;
  constexpr int kLanes = row_lanes(kWidth), kCount = kWidth / kLanes, kPacks = kCount / kPack;
  constexpr int kRows = Loader::kRows, kRowsOfWarp = kWarp / kLanes;
  __shared__ typename Loader::Step steps[kSteps];
  __shared__ float results[kBack && kRule == kLowRank ? 2 : 1][kSteps][kRows];

  // Neighbouring lanes have the same columns, which lets shared memory serve them together.
  const int own = threadIdx.x / kWarp * kRowsOfWarp + threadIdx.x % kRowsOfWarp;
  const int lane = threadIdx.x % kWarp / kRowsOfWarp;
  int64_t index = blockIdx.x;
  const int64_t first_row = args.row_tiles.split(index) * kRows, row = first_row + own;
  const Head head(args, index);
  const int length = row < args.rows ? args.key_width : 0;
  const auto layout = [&](int width) { return PackLayout(lane * kPack, kLanes * kPack, width); };
  const auto read = [&](const float* from, int width = kWidth) {
    return Packs<float, kPack, kPacks>{}.load(from, 1, layout(width)).widened();
  };

  await_inputs();
  auto state = read(args.first_state + head.state_row(args, row), length);
  const auto rates = read(args.rates + row * args.key_width, kRule == kSelective ? length : 0);
  const uint32_t skip_bits =
      head.bits(args.skip, 0, kRule == kSelective && row < args.rows ? row : 0);
  const auto save = [&](float* to) {
    store_packs<kPack, kPacks>(to, layout(length), [&](int i) { return state[i]; });
  };
  const auto dot = [&](const auto& vector) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i % 4] += state[i] * vector[i];
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll
    for (int mask = kRowsOfWarp; mask < kWarp; mask *= 2) sum += shuffle_xor(sum, mask);
    return sum;
  };
  const auto add = [&](float factor, const auto& vector) {
    state = make_pack<kCount>([&](int i) { return state[i] + factor * vector[i]; });
  };

  const auto take = [&](int at) {
    const auto& step = steps[at];
    const float v = step.v[own], beta = step.betas[kRule == kSelective ? own : 0];
    const auto k = read(step.k), decays = read(step.decays, Loader::kGatesColumns ? kWidth : 0);
    const auto decay = [&] {
      state = make_pack<kCount>([&](int i) {
        if constexpr (kRule == kSelective) return state[i] * selective_decay(beta, rates[i]);
        return state[i] * (Loader::kGatesColumns ? decays[i] : step.decays[0]);
      });
    };
    float result = 0, probe = 0;
    if constexpr (kBack) {
      add(v, read(step.q));
      result = dot(k);
      if constexpr (kRule == kLowRank) probe = dot(read(step.b));
      if constexpr (kRule == kDelta) add(-beta * result, k);
      decay();
      if constexpr (kRule == kLowRank) add(probe, read(step.a));
      if (kRule == kLowRank && lane == 0) results[1][at][own] = probe;
    } else {
      if constexpr (kRule == kLowRank) probe = dot(read(step.a));
      decay();
      if constexpr (kRule == kDelta) probe = v - dot(k);
      add(beta * (kRule == kDelta ? probe : v), k);
      if constexpr (kRule == kLowRank) add(probe, read(step.b));
      result = kSweep == kStates ? probe : dot(read(step.q)) + to_float(args.skip, skip_bits) * v;
    }
    if (lane == 0) results[0][at][own] = result;
  };

  // Stages are counted from `begin`, in either direction.
  const int64_t total = args.end - args.begin;
  int64_t done = kBack ? (total + kSteps - 1) / kSteps * kSteps - kSteps : 0;
  Loader loader(args, head, first_row);
  loader.load(args.begin + done);
  for (; done >= 0 && done < total; done += kBack ? -kSteps : kSteps) {
    loader.store(steps);
    __syncthreads();
    const int64_t first = args.begin + done;
    loader.load(first + (kBack ? -kSteps : kSteps));
    const int count = min(total - done, int64_t{kSteps});
    const bool is_boundary = kBack ? (done + kSteps) % kChunkSteps == 0 || done + count == total
                                   : done % kChunkSteps == 0;
    if (kSweep != kOutputs && is_boundary && args.checkpoints != nullptr)
      save(args.checkpoints + head.checkpoint_row(args, done / kChunkSteps, row));
    // Unrolled, one step's loads and last sum overlap its neighbours' work.
#pragma unroll(kSteps > 4 ? 4 : 1)
    for (int i = 0; i < count; ++i) take(kBack ? count - 1 - i : i);
    __syncthreads();
    if constexpr (kSweep != kStates || kProbes)
      loader.template write<SweepResult<kSweep, T>>(args.out, first, results[0]);
    if constexpr (kBack && kRule == kLowRank)
      loader.template write<float>(args.second_out, first, results[1]);
  }
  save(args.last_state + head.state_row(args, row));
}

}  // namespace brazen::cuda
