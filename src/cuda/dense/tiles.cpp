#include "cuda/dense/tiles.h"

#include <vector>

#include "cuda/dense/matrices.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

int depth_axis(int side) { return -1 - side; }
int line_axis(int side) { return side - 2; }

}  // namespace

bool has_tensor_cores(Dtype dtype) { return is_half(dtype) && gpu().architecture >= 80; }

Tile fitted(Tile tile) {
  constexpr int64_t kReservedBytes = 2048;  // For the driver, and the block's own variables.
  while (tile.stages > 2 &&
         launch_of(tile, 1).shared_bytes + kReservedBytes > gpu().shared_bytes / 2)
    --tile.stages;
  return tile;
}

Tile square_tile(Dtype dtype) {
  return size_of(dtype) == 8 ? Tile{64, 64, 8, 16, 16} : Tile{64, 64, 16, 8, 16};
}

TiledProduct::TiledProduct(Tensor a, Tensor b, Tensor out)
    : factors_{std::move(a), std::move(b)}, out_(std::move(out)) {
  for (Tensor& factor : factors_) {
    if (!is_dense_along(factor, -1) && !is_dense_along(factor, -2)) {
      factor = packed(factor, factor.dtype);
    }
  }
}

bool TiledProduct::is_dense_in_depth(int side) const {
  return is_dense_along(factors_[side], depth_axis(side));
}

std::string TiledProduct::factor_type(int side) const {
  return instance_of("Factor", factors_[side].dtype, is_dense_in_depth(side));
}

std::string TiledProduct::tile_type(const Tile& tile) const {
  const auto named = [&](std::string_view name, auto... more) {
    return instance_of(name, factor_type(0), factor_type(1), tile.rows, more...);
  };
  using enum Tile::Kind;
  if (tile.kind == dot) return named("DotTile", tile.columns);
  if (tile.kind == outer) return named("OuterTile", tile.columns);
  if (tile.kind == shallow) return named("ShallowTile", tile.depth);
  if (tile.kind == group) return named("GroupTile", tile.columns, tile.stages);
  if (tile.stages == 0) return named("PlainTile", tile.columns, tile.depth, tile.down, tile.across);
  return named("TensorTile", tile.columns, tile.depth, tile.down, tile.across, tile.stages);
}

Launch launch_of(const Tile& tile, int64_t blocks) {
  const int64_t grid = int64_t{tile.down} * tile.across;
  if (tile.stages == 0) return {blocks, grid};
  const int64_t stage_bytes = int64_t{2} * (tile.rows + tile.columns) * tile.depth;
  return {blocks, grid * kWarp, tile.stages * stage_bytes + kSwizzleBytes};
}

Operands TiledProduct::operands(const Tile& tile) const {
  const int64_t rows = out_.dim(-2), columns = out_.dim(-1);
  return {{matrices_from(factors_[0], 0), matrices_from(factors_[1], 1)},
          matrices_from(out_),
          {rows, columns},
          factors_[0].dim(-1),
          {},
          {divider_by(ceil_div(rows, tile.rows)), divider_by(ceil_div(columns, tile.columns))}};
}

Matrices matrices_from(const Tensor& tensor, int side) {
  return {tensor.data, {tensor.stride(line_axis(side)), tensor.stride(depth_axis(side))}, {}};
}

bool walk_batch(const Shape& shape, Walk& walk, std::initializer_list<Batched> all) {
  std::vector<Strides> strides;
  strides.reserve(all.size());
  for (const Batched& each : all) {
    strides.push_back(dims(each.tensor.strides, 0, static_cast<int>(shape.size())));
  }
  std::vector<Steps> steps(all.size());
  if (!make_walk(shape, strides, walk, steps)) return false;
  for (size_t i = 0; const Batched& each : all) each.steps = steps[i++];
  return true;
}

}  // namespace brazen::cuda
