// A recurrence's backward pass: each stage of chunk.h transposed, from the last chunk to the first.
// `d_x` is the cotangent of the chunk's `x`. It takes every decay as one for each channel.

#include "cpu/simd/recurrent/checkpoints.h"
#include "cpu/simd/recurrent/chunk.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <Rule kRule>
class ChunkBackward {
  using Forward = Chunk<kRule>;
  static constexpr bool kDelta = Forward::kDelta, kLowRank = Forward::kLowRank;
  static constexpr int kReaders = Forward::kReaders, kReads = Forward::kReads;
  static constexpr int kWrites = Forward::kWrites, kFirstWriter = Forward::kFirstWriter;

 public:
  ChunkBackward(Forward& chunk, const RecurrenceCotangents& cotangents)
      : chunk_(chunk),
        cotangents_(cotangents),
        key_width_(chunk.key_width),
        width_(chunk.width),
        d_reads_(kReads, width_),
        d_writes_(kWrites, width_),
        d_pairs_(kReads, kWrites),
        d_readers_(kReads, key_width_),
        d_writers_(kWrites, key_width_),
        d_kept_(1, key_width_),
        d_keys_(kFirstWriter + kWrites, key_width_),
        d_decays_(kChunk, key_width_),
        by_step_(kReads, key_width_),
        by_key_(key_width_, kReads),
        by_value_(width_, kReads) {}

  /// After the chunk's `solve`. Turns the cotangent of its last state into that of its first.
  void run(MatrixView state, MatrixView d_state) {
    const int64_t head = chunk_.part.first_head;
    for (int64_t i = 0; i < std::ssize(chunk_.steps); ++i) {
      read_row(cotangents_.out, chunk_.place(i, head), 0, width_, d_reads_[i]);
    }
    chunk_.fill_rest(d_reads_, kChunk, width_, 0);
    transpose(chunk_.writers, padded(key_width_), kWrites, by_step_);
    multiply(kWrites, key_width_, width_, by_step_, d_state, d_writes_);
    solve_backward();
    prefetch_steps();

    transpose(chunk_.writes, kWrites, padded(width_), by_value_);
    multiply(kReads, width_, kWrites, d_reads_, by_value_, d_pairs_);
    multiply(key_width_, width_, kWrites, d_state, by_value_, by_key_);
    transpose(by_key_, padded(key_width_), kWrites, d_writers_);

    transpose(d_reads_, kReads, padded(width_), by_value_);
    multiply(key_width_, width_, kReads, state, by_value_, by_key_);
    transpose(by_key_, padded(key_width_), kReads, d_readers_);

    for (int64_t row = 0; row < key_width_; ++row) {
      F32 sum{};
      for (int64_t at = 0; at < width_; at += kLanes) {
        sum = fma(state.get(row, at), d_state.get(row, at), sum);
      }
      d_kept_[0][row] = sum_lanes(sum);
    }
    transpose(chunk_.readers(), kReads, padded(key_width_), by_key_);
    multiply(key_width_, kReads, width_, by_key_, d_reads_, d_state, {d_state, chunk_.kept.data});

    for (int64_t at = 0; at < key_width_; at += kLanes) decay_backward(at);
    for (int64_t i = 0; i < std::ssize(chunk_.steps); ++i) write_step(i, chunk_.place(i, head));
  }

 private:
  /// Where this chunk's results go, and the cotangents that the one before it starts from.
  void prefetch_steps() const {
    for (const int64_t& step : chunk_.steps) {
      Place place{chunk_.part.batch, step, chunk_.part.first_head};
      prefetch_row(cotangents_.q, place, 0, key_width_);
      prefetch_row(cotangents_.k, place, 0, key_width_);
      prefetch_row(cotangents_.v, place, 0, width_);
      const int64_t earlier = &step - chunk_.part.steps.data() - kChunk;
      if (earlier < 0) continue;
      place.step = chunk_.part.steps[earlier];
      prefetch_row(cotangents_.out, place, 0, width_);
      prefetch_row(chunk_.problem.v, place, 0, width_);
    }
  }

  /// Back substitution. It fills r's block of `d_reads_`, and leaves v's cotangent in `d_writes_`.
  void solve_backward() {
    for (F32& sum : d_betas_) sum = F32{};
    for (int64_t at = 0; at < width_; at += kLanes) {
      F32 d_write[kWrites];
      BRAZEN_UNROLL
      for (int j = 0; j < kWrites; ++j) d_write[j] = d_writes_.get(j, at);
      BRAZEN_UNROLL
      for (int i = kChunk - 1; i >= 0; --i) {
        const auto pass_back = [&](int reader, F32 d_read, int writers) BRAZEN_INLINE_LAMBDA {
          for_each_register<Forward::kWriters, kChunk>([&](int block, int j) BRAZEN_INLINE_LAMBDA {
            const int write = block * kChunk + j;
            if (j >= writers) return;
            d_write[write] = fma(splat(chunk_.pairs[reader][write]), d_read, d_write[write]);
          });
        };
        pass_back(i, d_reads_.get(i, at), i + 1);
        const F32 error = kDelta ? chunk_.reads.get(kChunk + i, at) : chunk_.values.get(i, at);
        d_betas_[i] = fma(d_write[i], error, d_betas_[i]);
        const F32 d_value = d_write[i] * chunk_.betas[i];
        d_writes_.put(i, at, d_value);
        if constexpr (kReaders == 2) {
          const F32 d_read = kDelta ? -d_value : d_write[kWrites - kChunk + i];
          d_reads_.put(kChunk + i, at, d_read);
          pass_back(kChunk + i, d_read, i);
        }
      }
    }
  }

  /// For one vector of channels, follows each writer, and the first state, as it decays through
  /// the chunk, and then back.
  void decay_backward(int64_t at) {
    F32 decays[kChunk], readers[kReads], d_decays[kChunk] = {}, d_readers[kReads] = {};
    for (int i = 0; i < kChunk; ++i) decays[i] = chunk_.decays.get(i, at);
    for (int i = 0; i < kReads; ++i) readers[i] = chunk_.keys.get(i, at);
    // `value` meets the steps from `first`. `d_read(i)` is the cotangent of its product with reader
    // i, and `d_value` that of what is left of it at the end.
    const auto follow = [&](int first, F32 value, F32 d_value, auto d_read) BRAZEN_INLINE_LAMBDA {
      F32 before[kChunk];
      for (int i = first; i < kChunk; ++i) before[i] = value, value *= decays[i];
      F32 later_decay = splat(1), later_read{};
      for (int i = kChunk - 1; i >= first; --i) {
        F32 d_here = fma(d_read(i), readers[i], later_read);
        d_readers[i] = fma(d_read(i), value, d_readers[i]);
        if constexpr (kReaders == 2) {
          const int r = kChunk + i;
          if constexpr (kDelta) d_here = fma(d_read(r), readers[r], d_here);
          if constexpr (kLowRank) later_read = d_read(r) * readers[r];
          d_readers[r] = fma(d_read(r), kDelta ? value : before[i], d_readers[r]);
        }
        d_value = fma(d_value, later_decay, d_here);
        d_decays[i] = fma(d_value, before[i], d_decays[i]);
        later_decay = decays[i], value = before[i];
      }
      return fma(d_value, later_decay, later_read);
    };
    follow(0, splat(1), d_kept_.get(0, at),
           [&](int reader) BRAZEN_INLINE_LAMBDA { return d_readers_.get(reader, at); });
    for (int write = 0; write < kWrites; ++write) {
      const int step = write % kChunk;
      const F32 writer = chunk_.keys.get(kFirstWriter + write, at);
      const auto d_pair = [&](int reader)
                              BRAZEN_INLINE_LAMBDA { return splat(d_pairs_[reader][write]); };
      const F32 d_writer = follow(step + 1, writer, d_writers_.get(write, at), d_pair);
      d_keys_.put(kFirstWriter + write, at, fma(d_pair(step), readers[step], d_writer));
      d_readers[step] = fma(d_pair(step), writer, d_readers[step]);
    }
    for (int i = 0; i < kChunk; ++i) {
      d_decays_.put(i, at, d_decays[i]);
      d_keys_.put(i, at, d_readers[i]);
      if constexpr (kDelta) d_keys_.add(kChunk + i, at, d_readers[kChunk + i]);
      if constexpr (kLowRank) d_keys_.put(kChunk + i, at, d_readers[kChunk + i]);
    }
  }

  void write_step(int64_t i, Place place) const {
    write_row(d_keys_[i], 0, key_width_, cotangents_.q, place);
    write_row(d_keys_[kFirstWriter + i], 0, key_width_, cotangents_.k, place);
    if constexpr (kLowRank) {
      write_row(d_keys_[kChunk + i], 0, key_width_, cotangents_.a, place);
      write_row(d_keys_[kFirstWriter + kChunk + i], 0, key_width_, cotangents_.b, place);
    }
    write_row(d_writes_[i], 0, width_, cotangents_.v, place);
    store(cotangents_.beta.at(place.batch, place.step, place.head), sum_lanes(d_betas_[i]));
    if (chunk_.problem.gates_channels) {
      return write_row(d_decays_[i], 0, key_width_, cotangents_.gate, place);
    }
    F32 sum{};
    for_each_vector(key_width_, [&](auto at) BRAZEN_INLINE_LAMBDA { sum += at.get(d_decays_[i]); });
    store(cotangents_.gate.at(place.batch, place.step, place.head), sum_lanes(sum));
  }

  Forward& chunk_;
  const RecurrenceCotangents& cotangents_;
  const int64_t key_width_, width_;
  Matrix d_reads_, d_writes_, d_pairs_;
  Matrix d_readers_, d_writers_, d_kept_;  ///< Of the decayed ones.
  Matrix d_keys_, d_decays_;
  Matrix by_step_, by_key_, by_value_;  ///< Room for transposes, named for their rows.
  F32 d_betas_[kChunk];
};

template <Rule kRule>
void backward(const Recurrence& problem, const StatePart& part, const float* first_state,
              const RecurrenceCotangents& cotangents) {
  const int64_t key_width = problem.key_width, width = problem.width, head = part.first_head;
  Chunk<kRule> chunk(problem, part, true), sweeping(problem, part, !shares_products(problem));
  ChunkBackward<kRule> chunk_backward(chunk, cotangents);
  const Checkpoints states(chunk.count(), key_width, width);
  const auto solve = [&](Chunk<kRule>& which, int64_t number) {
    which.read_keys(number);
    which.read_head(head);
    which.solve(states.before(number), false);
  };

  const int64_t offset = state_offset(problem, part, head);
  const MatrixView stored{cotangents.state + offset, key_width};
  const Matrix d_state(key_width, width);
  transpose(first_state + offset, key_width, width, key_width, states.before(0));
  transpose(stored, width, key_width, d_state);
  states.reverse(
      [&](int64_t number) {
        solve(sweeping, number);
        sweeping.advance(states.before(number), states.before(number + 1));
      },
      [&](int64_t number) {
        solve(chunk, number);
        chunk_backward.run(states.before(number), d_state);
      });
  transpose(d_state, key_width, width, stored);
}

void by_chunks(const Recurrence& problem, const StatePart& part, const float* state,
               const RecurrenceCotangents& cotangents) {
  [[maybe_unused]] const FlushSubnormals flush;
  visit_rule(problem.params.rule,
             [&]<Rule kRule>() { backward<kRule>(problem, part, state, cotangents); });
}

}  // namespace

constinit const RecurrenceBackwardKernels recurrence_backward_kernels{by_chunks};

}  // namespace brazen::cpu::BRAZEN_ISA
