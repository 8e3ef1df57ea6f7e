#pragma once

// What the launchers of attention share.

#include "cuda/attention/heuristics.h"
#include "cuda/rowwise/rows.h"

namespace brazen::cuda {

inline HeadTensor head_tensor(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

/// Fresh (batch, head, position, feature) with positions outside heads, as they are in the
/// projections on either side of attention. Rows lie `pitch` elements apart.
Tensor empty_by_position(const Shape& shape, Dtype dtype, int64_t pitch);

/// The tensor itself if its rows are whole aligned packs, or else a copy padded with zeros.
HeadTensor with_packed_rows(const Tensor& tensor, Temporaries& temporaries);

/// Makes a problem's extra features part of its queries and keys.
void join_extra_features(AttentionProblem& problem, Backend& backend);

/// All but the keys, the values, the output and the order of the blocks.
AttentionArgs attention_args(const AttentionProblem& problem, const AttentionShape& shape,
                             Temporaries& temporaries);

/// Puts the keys and values in `args` as plain numbers, for which packed ones are decoded first.
void bind_plain_rows(const AttentionProblem& problem, AttentionArgs& args,
                     Temporaries& temporaries);
/// Puts them there as they are stored, and gives the C++ type of the Cache that reads them.
std::string bind_cache(const AttentionProblem& problem, const AttentionShape& shape,
                       AttentionArgs& args, Temporaries& temporaries);

/// Launches a pass over the mask that lets whole tiles of rows skip keys, if it is worth it.
void find_mask_spans(const AttentionProblem& problem, const AttentionShape& shape,
                     AttentionArgs& args, Temporaries& temporaries);

/// The launch of a kernel whose blocks keep `kept` rows of each pair, and sum `width` columns,
/// while `streamed` rows go by. It puts the order of the blocks in `args`.
Launch tiled_launch(const AttentionShape& shape, const AttentionPlan& plan, int64_t kept,
                    int64_t streamed, int64_t width, AttentionArgs& args);

/// The C++ type of a plan's AttentionTraits.
std::string traits_of(const AttentionShape& shape, const AttentionPlan& plan);

/// The output, or nothing if no kernel suits the shape.
std::optional<Tensor> attend(const AttentionProblem& problem);

}  // namespace brazen::cuda
