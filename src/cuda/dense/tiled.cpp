// The dense product by our own kernel.

#include <algorithm>

#include "cuda/dense/matrices.h"
#include "cuda/dense/tiles.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr Tile kTallTile{128, 16, 32, 32, 4};

Tile choose_tile(const Tensor& out) {
  if (out.itemsize() == 8 || std::min(out.dim(-2), out.dim(-1)) > kSkinny) {
    return square_tile(out.dtype);
  }
  return out.dim(-1) < out.dim(-2) ? kTallTile : kFlatTile;
}

/// How much of the depth one block takes. It is split until there are blocks to fill the chip.
int64_t choose_part_depth(const Tile& tile, int64_t depth, int64_t tiles) {
  constexpr int64_t kBlocksEach = 4, kLeastSteps = 4;
  const int64_t parts = std::max<int64_t>(1, kBlocksEach * gpu().processors / tiles);
  return round_up(std::max(ceil_div(depth, parts), kLeastSteps * tile.depth), tile.depth);
}

}  // namespace

void multiply_in_tiles(const Tensor& a, const Tensor& b, const Tensor& out, const Finish& finish) {
  const TiledProduct tiled(a, b, out);
  const Tile tile = choose_tile(out);
  const Tensor& addend = finish.addend != nullptr ? *finish.addend : out;
  ProductArgs args{tiled.operands(tile), matrices_from(addend), finish.alpha, finish.beta};
  if (finish.addend == nullptr) args.addend.data = nullptr;
  Operands& x = args.operands;
  const Shape batch = dims(out.shape, 0, -2);
  if (!walk_batch(batch, x.batch,
                  {{tiled.factor(0), x.factors[0].steps},
                   {tiled.factor(1), x.factors[1].steps},
                   {out, x.out.steps},
                   {addend, args.addend.steps}})) {
    for (int64_t i = 0; i < out.dim(0); ++i) {
      const auto part = [i](const Tensor& whole) {
        return whole.view(dims(whole.shape, 1), dims(whole.strides, 1), i * whole.stride(0));
      };
      const Tensor added = part(addend);
      multiply_in_tiles(part(a), part(b), part(out), finish.adding(added));
    }
    return;
  }

  const int64_t tiles = product(batch) * TiledProduct::tiles_of(x);
  args.part_depth = choose_part_depth(tile, x.depth, tiles);
  const int64_t parts = std::max<int64_t>(1, ceil_div(x.depth, args.part_depth));
  args.parts = divider_by(parts);
  args.size = out.size();
  const Tensor partial_sums =
      parts > 1 ? empty({parts, args.size}, is_half(out.dtype) ? float32 : out.dtype) : Tensor{};
  args.partial_sums = partial_sums.data;
  Launch shape = tiled.shape(tile, tiles * parts);
  shape.overlaps = true;
  launch(kernel("dense/product.cuh", "tiled_product", tiled.tile_type(tile), out.dtype), shape,
         args);
  if (parts == 1) return;

  constexpr int64_t kThreads = 64;
  x.tiles[0] = divider_by(x.lines[0]);
  x.tiles[1] = divider_by(ceil_div(x.lines[1], kRun));
  launch(kernel("dense/product.cuh", "finish_product", out.dtype),
         {ceil_div(product(batch) * TiledProduct::tiles_of(x), kThreads), kThreads, 0, true}, args);
}

}  // namespace brazen::cuda
