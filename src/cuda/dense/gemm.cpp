#include "cuda/dense/gemm.h"

#include <algorithm>

#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr DenseTile kTallTile = simt_tile(128, 16, 32, 32, 4);

/// How much of k one block takes. It is split until there are blocks to fill the chip.
int64_t choose_split_length(const DenseTile& tile, int64_t k, int64_t tiles) {
  constexpr int64_t kBlocksEach = 4, kLeastSteps = 4;
  const int64_t splits = std::max<int64_t>(1, kBlocksEach * gpu().processors / tiles);
  return round_up(std::max(ceil_div(k, splits), kLeastSteps * tile.k), tile.k);
}

Tensor entry(const Tensor& tensor, int64_t index) {
  return tensor.view(dims(tensor.shape, 1), dims(tensor.strides, 1), index * tensor.stride(0));
}

}  // namespace

DenseTile simt_tile_for(const Tensor& out) {
  if (out.itemsize() == 8 || std::min(out.dim(-2), out.dim(-1)) > kNarrow) {
    return square_tile(out.dtype);
  }
  return out.dim(-1) < out.dim(-2) ? kTallTile : kFlatTile;
}

void multiply_in_tiles(const Tensor& a, const Tensor& b, const Tensor& out,
                       const Epilogue& epilogue, const DenseTile& tile) {
  const DenseGemm gemm(a, b, out);
  const Tensor& addend = epilogue.addend != nullptr ? *epilogue.addend : out;
  DenseGemmArgs args{gemm.problem(tile)};
  args.problem.epilogue = epilogue.arguments(out);
  if (!gemm.walk_batch(args.problem, {{&addend, &args.problem.addend_steps}})) {
    for (int64_t i = 0; i < out.dim(0); ++i) {
      multiply_in_tiles(entry(a, i), entry(b, i), entry(out, i), epilogue.adding(entry(addend, i)),
                        tile);
    }
    return;
  }
  const int64_t tiles = gemm.tile_count(tile);
  args.split_length = choose_split_length(tile, a.dim(-1), tiles);
  const int64_t splits = std::max<int64_t>(1, ceil_div(a.dim(-1), args.split_length));
  const Tensor partials =
      splits > 1 ? empty({tiles, splits, tile.m, tile.n}, is_half(out.dtype) ? float32 : out.dtype)
                 : Tensor{};
  args.partials = partials.data;
  const bool is_plain = epilogue.addend == nullptr && epilogue.alpha == 1;
  launch(kernel("dense/gemm.cuh", "dense_gemm", gemm.tile_type(tile),
                is_plain ? gemm.store_type() : instance_of("Addmm", gemm.store_type())),
         launch_of(tile, {tiles, splits}, true), args);
}

}  // namespace brazen::cuda
