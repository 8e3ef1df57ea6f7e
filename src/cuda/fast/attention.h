#pragma once

// Attention's inputs as the kernels take them, and the choice of tiles.

#include <optional>
#include <string>

#include "cuda/fast/rows.h"
#include "cuda/kernels/fast/attention_args.h"

namespace brazen::cuda {

/// The sizes of a task, which are all that its tiles are chosen by.
struct AttentionShape {
  explicit AttentionShape(const Task& task);

  Dtype dtype;
  std::optional<Dtype> mask;
  int64_t pairs, rows, keys;
  int64_t seen_keys;  ///< The most that kWarpRows rows see between them.
  int64_t key_width, value_width;
};

/// The arguments of a `Tiling` (kernels/fast/scores.cuh), and the shared memory that it takes.
struct AttentionTiles {
  std::string name(const AttentionShape& shape) const;

  ProductUnit unit;
  int64_t key_width, value_width, warps, step, stages;
  int64_t shared_bytes;
};

struct DecodePlan {
  AttentionTiles tiles;  ///< Of one warp, but with the block's shared memory.
  int64_t warps, splits, split_keys;
};

// Each gives nothing if its kernel does not suit the shape.
std::optional<DecodePlan> plan_decode(const AttentionShape& shape);
std::optional<AttentionTiles> plan_prefill(const AttentionShape& shape);
std::optional<AttentionTiles> plan_backward(const AttentionShape& shape);

/// `bytes` is how much the blocks of one pair read between them.
BlockOrder order_blocks(int64_t pairs, int64_t tiles, int64_t bytes);

/// The tensor itself if its rows are whole aligned packs, or else a copy padded with zeros.
Tensor with_packed_rows(const Tensor& tensor);
/// Memory in the order of `empty_by_position`, with room to pad each row to whole packs.
Tensor empty_with_packed_rows(const Shape& shape, Dtype dtype);

inline HeadTensor head_tensor(const Tensor& tensor) { return {tensor.data, head_strides(tensor)}; }

/// Holds any copies that the arguments point to.
class AttentionInputs {
 public:
  AttentionInputs(const Task& task, const AttentionShape& shape);

  /// Launches a pass over the mask that lets whole tiles of rows skip keys, if it is worth it.
  void find_spans();

  AttentionArgs arguments(const Tensor& out) const;

 private:
  Tensor q_, k_, v_, mask_, spans_, sinks_;
  AttentionArgs args_;
};

/// The output, or nothing if no kernel suits the shape.
std::optional<Tensor> attend(const Task& task);

}  // namespace brazen::cuda
