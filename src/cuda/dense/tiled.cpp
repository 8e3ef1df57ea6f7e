#include "cuda/dense/tiled.h"

#include <algorithm>

#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr Tile kTallTile{128, 16, 32, 32, 4};

/// How much of the depth one block takes. It is split until there are blocks to fill the chip.
int64_t choose_part_depth(const Tile& tile, int64_t depth, int64_t tiles) {
  constexpr int64_t kBlocksEach = 4, kLeastSteps = 4;
  const int64_t parts = std::max<int64_t>(1, kBlocksEach * gpu().processors / tiles);
  return round_up(std::max(ceil_div(depth, parts), kLeastSteps * tile.depth), tile.depth);
}

/// The arguments for a product that is not split, unless it has more batch axes than a walk.
std::optional<ProductArgs> arguments_for(const TiledProduct& tiled, const Tile& tile,
                                         const Tensor& out, const Finish& finish) {
  const Tensor& addend = finish.addend != nullptr ? *finish.addend : out;
  ProductArgs args{tiled.operands(tile), matrices_from(addend), finish.alpha, finish.beta};
  if (finish.addend == nullptr) args.addend.data = nullptr;
  Operands& x = args.operands;
  x.out = matrices_from(out);
  args.size = out.size();
  const bool fits = walk_batch(dims(out.shape, 0, -2), x.batch,
                               {{tiled.factor(0), x.factors[0].steps},
                                {tiled.factor(1), x.factors[1].steps},
                                {out, x.out.steps},
                                {addend, args.addend.steps}});
  return fits ? std::optional(args) : std::nullopt;
}

void add_parts(ProductArgs args, const Tensor& partial_sums, Dtype dtype) {
  Operands& x = args.operands;
  args.partial_sums = partial_sums.data;
  x.tiles[0] = divider_by(x.lines[0]);
  x.tiles[1] = divider_by(ceil_div(x.lines[1], kRun));
  launch(kernel("dense/product.cuh", "finish_product", dtype),
         {ceil_div(args.size / x.lines[1] * x.tiles[1].divisor, kSkinnyThreads), kSkinnyThreads, 0,
          true},
         args);
}

Tensor entry(const Tensor& tensor, int64_t index) {
  return tensor.view(dims(tensor.shape, 1), dims(tensor.strides, 1), index * tensor.stride(0));
}

}  // namespace

Tile plain_tile_for(const Tensor& out) {
  if (out.itemsize() == 8 || std::min(out.dim(-2), out.dim(-1)) > kNarrow) {
    return square_tile(out.dtype);
  }
  return out.dim(-1) < out.dim(-2) ? kTallTile : kFlatTile;
}

void multiply_in_tiles(const Tensor& a, const Tensor& b, const Tensor& out, const Finish& finish,
                       const Tile& tile) {
  const TiledProduct tiled(a, b, out);
  std::optional<ProductArgs> whole = arguments_for(tiled, tile, out, finish);
  if (!whole) {
    for (int64_t i = 0; i < out.dim(0); ++i) {
      const Tensor addend = entry(finish.addend != nullptr ? *finish.addend : out, i);
      multiply_in_tiles(entry(a, i), entry(b, i), entry(out, i), finish.adding(addend), tile);
    }
    return;
  }
  const int64_t tiles = product(dims(out.shape, 0, -2)) * TiledProduct::tiles_of(whole->operands);
  const int64_t part_depth = choose_part_depth(tile, a.dim(-1), tiles);
  const int64_t parts = std::max<int64_t>(1, ceil_div(a.dim(-1), part_depth));
  whole->parts = divider_by(parts);
  const auto run = [&](ProductArgs args, Dtype dtype) {
    args.parts = whole->parts;
    args.part_depth = part_depth;
    Launch shape = launch_of(tile, tiles * parts);
    shape.overlaps = true;
    launch(kernel("dense/product.cuh", "tiled_product", tiled.tile_type(tile), dtype), shape, args);
  };
  if (parts == 1) return run(*whole, out.dtype);
  const Tensor sums = empty(join({parts}, out.shape), is_half(out.dtype) ? float32 : out.dtype);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): row-major sums add no axis to the walk
  run(*arguments_for(tiled, tile, entry(sums, 0), {}), sums.dtype);
  add_parts(*whole, sums, out.dtype);
}

}  // namespace brazen::cuda
