#pragma once

// Every recurrent layer here runs a state S (Dv, Dk) for each head through time:
//
//   S = S decay + beta value k^T + ...      output = S q + skip v
//
//   rule         decay                  value            probe, which is what a step reads of S
//   kLinear      by head or column      v
//   kDelta       by head or column      the probe        v - (S decay) k
//   kLowRank     by head or column      v                S a, and S gains probe b^T
//   kSelective   exp(beta rates)        v                (beta is by row)
//
// Rows of S never meet. So a *sweep* keeps some rows in registers from the first step to the last.

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

enum RecurrentRule : int { kLinear, kDelta, kLowRank, kSelective };

/// What a sweep gives, besides its last state.
enum SweepKind : int {
  kOutputs,
  kStates,      ///< The probes, and the state before each chunk.
  kCotangents,  ///< It runs back in time, with the outputs' cotangent for v, and the state's for S.
                ///< Gives S k, S b for kLowRank, and S after each chunk.
};

/// The steps between checkpoints, and those that the tensor cores take at once.
inline constexpr int kChunkSteps = 16;
inline constexpr int kSweepThreads = 128;

/// How many lanes share a row in the sequential form. Few lanes mean few shuffles, which are most
/// of a step's latency.
constexpr int row_lanes(int64_t width) { return width <= 16 ? 4 : width <= 128 ? 8 : kWarp; }

/// In the chunked form a block has this many rows, and its stages are this many chunks.
inline constexpr int kChunkedRows = 64, kChunkedStages = 3;

/// One step's share of what its chunk needs, whatever the state. See chunked.cuh.
struct alignas(16) ChunkColumn {
  /// A column of each matrix, as the sum of two bfloat16 numbers.
  uint16_t inverse[2][kChunkSteps], scores[2][kChunkSteps];
  struct alignas(16) Factors {
    float read, query, write, whole;
  } factors;
};

enum class FloatKind : int64_t { single, half, bfloat };

/// (batch, step, head, feature), with dense features. Strides count elements.
struct Sequence {
  void* data;  ///< Null for an input that is absent.
  int64_t batch_stride, step_stride, head_stride;
  FloatKind kind;

#ifdef __CUDACC__
  int64_t offset(int64_t batch, int64_t step, int64_t head) const {
    return batch * batch_stride + step * step_stride + head * head_stride;
  }
  template <class T>
  T* at(int64_t batch, int64_t step, int64_t head = 0) const {
    return static_cast<T*>(data) + offset(batch, step, head);
  }
#endif
};

/// As op::BetaForm.
enum class BetaKind : int { one, given, logit, step };

/// The inputs are op::kRecurrence's. States and `rates` are row-major.
struct RecurrenceArgs {
  Sequence q, k, v, a, b, gate, beta, mask, log_rate, step_bias, skip;
  const float* rates;
  Sequence out, second_out;  ///< Float32, except for kOutputs.
  const float* first_state;
  float* last_state;
  float* checkpoints;    ///< (batch, head, chunk, Dv, Dk), or null if none is wanted.
  ChunkColumn* columns;  ///< (batch, head, chunk, step)
  int64_t begin, end;    ///< The steps to take.
  int64_t rows;
  Divider row_tiles, chunks, heads, group;
  int key_width;
  BetaKind beta_kind;
  int normalizes;
  float eps, scale, min_step, max_step;
};

/// All but `d_out` and `d_v` are float32.
struct RecurrenceGradientArgs : RecurrenceArgs {
  /// What the sweeps gave. The states are in `checkpoints`.
  Sequence d_out, probes, d_writes, d_probes;
  const float* d_checkpoints;
  /// A block has `tile_rows` rows and a warp's width of columns. So the first four have each tile
  /// of rows as a head. A gate of one number has a feature for each tile of columns, and
  /// kSelective's beta a head.
  Sequence d_q, d_k, d_a, d_b, d_v, d_gate, d_beta;
  float* d_rates;  ///< (chunk, batch, Dv, Dk), which are added to.
  int64_t tile_rows, batches;
  Divider column_tiles;
};

inline constexpr int kCausalConvThreads = 128;

/// The inputs are op::kCausalConv's. All but `x` and `mask` are row-major.
struct CausalConvArgs {
  Sequence x, mask;
  const void *weight, *bias, *first_state;
  const int32_t* lengths;
  void *out, *last_state;
  int64_t steps, batches;
  Divider channels, runs;
};

}  // namespace brazen::cuda
