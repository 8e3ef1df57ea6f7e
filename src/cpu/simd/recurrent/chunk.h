#pragma once

// The chunked form of a recurrence, in which a chunk of steps meets the state only in matrix
// products.
//
// A step *reads* the state with q and, unless the rule is linear, with r, which is k or a. It
// *writes* u k^T and, for the low-rank rule, z b^T. So what a reader gets is its product with the
// chunk's first state, plus each earlier write times a *pair*: the product of that reader and that
// writer, under the decays between them. u or z depends on what r reads, which makes a triangular
// system. Decays are running products and never quotients or logarithms, so any may be zero.

#include "cpu/simd/recurrent/operands.h"

namespace brazen::cpu::BRAZEN_ISA {

/// The pairs cost this much for each step, where the state costs its width. Registers hold one
/// vector of every step.
inline constexpr int kChunk = 16;

/// Matrices with a row for each step have one block of kChunk rows for each reader or writer. A
/// short chunk is filled with steps that do nothing. States are transposed: (Dk, rows).
template <Rule kRule>
struct Chunk {
  static constexpr bool kDelta = kRule == Rule::delta, kLowRank = kRule == Rule::low_rank;
  static constexpr int kReaders = kRule == Rule::linear ? 1 : 2, kWriters = kLowRank ? 2 : 1;
  static constexpr int kReads = kReaders * kChunk, kWrites = kWriters * kChunk;
  /// `keys` has the blocks q and k, or q, a, k and b. This is where k starts.
  static constexpr int kFirstWriter = kLowRank ? kReads : kChunk;

  /// Unless `by_channel`, decays stay out of the keys, which the heads of a key head then share.
  Chunk(const Recurrence& recurrence, const StatePart& state_part, bool decays_by_channel)
      : problem(recurrence),
        part(state_part),
        key_width(problem.key_width),
        width(part.rows),
        by_channel(decays_by_channel),
        keys(kFirstWriter + kWrites, key_width),
        decays(by_channel ? kChunk : 0, key_width),
        decayed_readers(by_channel ? kReads : 0, key_width),
        writers(key_width, kWrites),
        kept(1, key_width),
        values(kChunk, width),
        reads(kReads, width),
        writes(kWrites, width) {}

  int64_t count() const { return ceil_div(std::ssize(part.steps), kChunk); }
  Place place(int64_t i, int64_t head) const { return {part.batch, steps[i], head}; }
  MatrixView readers() const { return by_channel ? decayed_readers : keys; }

  /// Moves to a chunk, and reads what its heads share.
  void read_keys(int64_t number) {
    const int64_t first = number * kChunk, length = least(std::ssize(part.steps) - first, kChunk);
    steps = part.steps.subspan(first, length);
    ahead = part.steps.subspan(first + length)
                .first(least(std::ssize(part.steps) - first - length, kChunk));
    const int64_t head = part.first_head / problem.group;
    for (int64_t i = 0; i < length; ++i) {
      const Place at = place(i, head);
      read_key(problem, problem.q, at, static_cast<float>(problem.params.scale), keys[i]);
      read_key(problem, problem.k, at, 1, keys[kFirstWriter + i]);
      if constexpr (kLowRank) {
        read_row(problem.a, at, 0, key_width, keys[kChunk + i]);
        read_row(problem.b, at, 0, key_width, keys[kFirstWriter + kChunk + i]);
      }
    }
    for (const int64_t step : ahead) {
      prefetch_row(problem.q, {part.batch, step, head}, 0, key_width);
      prefetch_row(problem.k, {part.batch, step, head}, 0, key_width);
    }
    fill_rest(keys, kFirstWriter + kWrites, key_width, 0);
    transpose(keys.from(kFirstWriter), kWrites, padded(key_width), writers);
    if (!by_channel) multiply_pairs<false>(products);
  }

  /// Reads a head's values and gates, and applies its decays.
  void read_head(int64_t head) {
    read_gates(problem, part.batch, steps, head, gates, betas);
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      read_row(problem.v, place(i, head), part.first_row, width, values[i]);
      if (by_channel) read_decays(problem, place(i, head), gates[i], decays[i]);
    }
    for (const int64_t step : ahead) {
      prefetch_row(problem.v, {part.batch, step, head}, part.first_row, width);
    }
    for (int64_t i = std::ssize(steps); i < kChunk; ++i) gates[i] = 1, betas[i] = 0;
    fill_rest(values, kChunk, width, 0);
    by_channel ? decay_channels() : decay_steps();
  }

  /// Finds the writes. It reads the state with q too if `with_queries`. For the delta rule, r's
  /// block of `reads` becomes the errors, which are the writes before beta.
  void solve(MatrixView state, bool with_queries) {
    const int first = with_queries ? 0 : kChunk;
    multiply(kReads - first, key_width, width, readers().from(first), state, reads.from(first));
    for (int64_t at = 0; at < width; at += kLanes) {
      F32 u[kChunk], z[kChunk];
      BRAZEN_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        F32 error = values.get(i, at);
        if constexpr (kReaders == 2) {
          F32 read = reads.get(kChunk + i, at) * from_start[i];
          BRAZEN_UNROLL
          for (int j = 0; j < i; ++j) {
            read = fma(splat(pairs[kChunk + i][j]), u[j], read);
            if constexpr (kLowRank) read = fma(splat(pairs[kChunk + i][kChunk + j]), z[j], read);
          }
          if constexpr (kDelta) reads.put(kChunk + i, at, error -= read);
          if constexpr (kLowRank) writes.put(kChunk + i, at, z[i] = read);
        }
        writes.put(i, at, u[i] = error * betas[i]);
      }
    }
  }

  /// Writes the outputs, after `solve` with queries.
  void emit(int64_t head, const StepRows& out) {
    const bool has_skip = problem.params.has_skip != 0;
    const F32 skip = splat(has_skip ? read_scalar(problem.skip, {0, 0, head}) : 0);
    for (int64_t at = 0; at < width; at += kLanes) {
      F32 sums[kChunk];
      BRAZEN_UNROLL
      for (int i = 0; i < kChunk; ++i) sums[i] = reads.get(i, at) * from_start[i];
      for (int block = 0; block < kWrites; block += kChunk) {
        BRAZEN_UNROLL
        for (int j = 0; j < kChunk; ++j) {
          const F32 write = writes.get(block + j, at);
          BRAZEN_UNROLL
          for (int i = j; i < kChunk; ++i)
            sums[i] = fma(splat(pairs[i][block + j]), write, sums[i]);
        }
      }
      BRAZEN_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        reads.put(i, at, has_skip ? fma(values.get(i, at), skip, sums[i]) : sums[i]);
      }
    }
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      write_row(reads[i], part.first_row, width, out, place(i, head));
    }
    for (const int64_t step : ahead) {
      prefetch_row(out, {part.batch, step, head}, part.first_row, width);
    }
  }

  /// The state after the chunk, which may take the place of the one before. It spends the writes.
  void advance(MatrixView state, MatrixView next) {
    for (int i = 0; i < kChunk && !by_channel; ++i) {
      for (int64_t at = 0; at < width; at += kLanes)
        writes.put(i, at, writes.get(i, at) * to_end[i]);
    }
    multiply(key_width, kWrites, width, writers, writes, next, {state, kept.data});
  }

  /// Sets the rows that a short chunk leaves over, in each block.
  void fill_rest(MatrixView matrix, int rows, int64_t columns, float value) const {
    for (int block = 0; block < rows; block += kChunk) {
      for (int64_t i = std::ssize(steps); i < kChunk; ++i) {
        for (int64_t at = 0; at < columns; at += kLanes) matrix.put(block + i, at, splat(value));
      }
    }
  }

  const Recurrence& problem;
  const StatePart& part;
  const int64_t key_width, width;
  const bool by_channel;
  std::span<const int64_t> steps, ahead;

  Matrix keys, decays;
  Matrix decayed_readers;  ///< Decayed from the chunk's start.
  Matrix writers;          ///< Transposed and, if `by_channel`, decayed to the chunk's end.
  Matrix kept;             ///< The whole chunk's decay of each channel.
  Matrix values, reads, writes;
  /// By reader and writer, without and with decays. Those of a later writer mean nothing.
  alignas(64) float products[kReads][kWrites], pairs[kReads][kWrites];
  alignas(64) float gates[kChunk] = {}, betas[kChunk] = {};
  /// The decays that the readers and the writers still lack.
  alignas(64) float from_start[kChunk], to_end[kChunk];

 private:
  /// Each lane is a writer. With kDecays, it is decayed as the steps pass, and left so.
  template <bool kDecays>
  void multiply_pairs(float (&out)[kReads][kWrites]) {
    constexpr int kSteps = 8 / kReaders;
    for (int column = 0; column < kWrites; column += kLanes) {
      const int first_writer = column % kChunk;
      for (int first = first_writer / kSteps * kSteps; first < kChunk; first += kSteps) {
        F32 sums[kReaders][kSteps] = {};
        const I32 lag = lane_numbers() + (first_writer - first);
        const MatrixView q = keys.from(first), r = keys.from(kChunk + first);
        for (int64_t at = 0; at < key_width; ++at) {
          F32 writer = writers.get(at, column);
          BRAZEN_UNROLL
          for (int i = 0; i < kSteps; ++i) {
            if constexpr (kLowRank) sums[1][i] = fma(splat(r[i][at]), writer, sums[1][i]);
            if constexpr (kDecays) writer = lag < i ? writer * decays[first + i][at] : writer;
            if constexpr (kDelta) sums[1][i] = fma(splat(r[i][at]), writer, sums[1][i]);
            sums[0][i] = fma(splat(q[i][at]), writer, sums[0][i]);
          }
          if constexpr (kDecays) writers.put(at, column, writer);
        }
        for_each_register<kReaders, kSteps>([&](int reader, int i) BRAZEN_INLINE_LAMBDA {
          store(&out[reader * kChunk + first + i][column], sums[reader][i]);
        });
      }
    }
  }

  void decay_steps() {
    float decay = 1;
    for (int i = 0; i < kChunk; ++i) from_start[i] = decay *= gates[i];
    for (int64_t at = 0; at < key_width; at += kLanes) kept.put(0, at, splat(decay));
    for (int column = 0; column < kChunk; column += kLanes) {
      F32 between = splat(1);
      for (int i = column; i < kChunk; ++i) {
        between = lane_numbers() + column < i ? between * gates[i] : between;
        for (int row = i; row < kReads; row += kChunk) {
          store(&pairs[row][column], load<F32>(&products[row][column]) * between);
        }
      }
      store(to_end + column, between);
    }
  }

  void decay_channels() {
    fill_rest(decays, kChunk, key_width, 1);
    for (float& lacking : from_start) lacking = 1;
    for (int64_t at = 0; at < key_width; at += kLanes) {
      F32 decay = splat(1);
      for (int i = 0; i < kChunk; ++i) {
        const F32 before = decay;
        decay *= decays.get(i, at);
        decayed_readers.put(i, at, keys.get(i, at) * decay);
        if constexpr (kReaders == 2) {
          decayed_readers.put(kChunk + i, at, keys.get(kChunk + i, at) * (kDelta ? decay : before));
        }
      }
      kept.put(0, at, decay);
    }
    multiply_pairs<true>(pairs);
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
