#pragma once

// The host's side of the tiles that our own products are built from (kernels/dense/fetch.cuh).

#include <string>

#include "core/tensor.h"
#include "cuda/kernels/dense/args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

/// The shape of a tile, and which of the kernels' types it is.
struct Tile {
  /// The first is a PlainTile, or a TensorTile if it has stages.
  enum class Kind : uint8_t { general, group, dot, outer, shallow };

  int rows, columns, depth;
  int down, across;  ///< Its threads or, if it has stages, its warps.
  int stages = 0;
  Kind kind = Kind::general;
};

/// A GroupTile, which only sm_90 has.
constexpr Tile group_tile(int rows, int columns, int stages) {
  return {rows, columns, kHopperBlock, rows / 16, 1, stages, Tile::Kind::group};
}

/// A launch of `blocks` blocks that each run a tile.
Launch launch_of(const Tile& tile, int64_t blocks);

/// A TensorTile with as many of its stages, but at least two, as let two blocks share one of this
/// card's multiprocessors. Its four warps alone would leave the tensor cores waiting.
Tile fitted(Tile tile);
/// Whether TensorTiles can multiply this dtype here.
bool has_tensor_cores(Dtype dtype);
/// A plain tile for any shape.
Tile square_tile(Dtype dtype);
/// A plain tile for a few rows.
inline constexpr Tile kFlatTile{16, 128, 32, 4, 32};

/// The factors of a product in a form that tiles can read, and its output.
class TiledProduct {
 public:
  /// Copies a factor that is dense along neither of its last two axes.
  TiledProduct(Tensor a, Tensor b, Tensor out);

  const Tensor& factor(int side) const { return factors_[side]; }
  bool is_dense_in_depth(int side) const;
  /// "Factor<...>"
  std::string factor_type(int side) const;
  /// "TensorTile<...>", for example.
  std::string tile_type(const Tile& tile) const;

  /// Everything but the batch.
  Operands operands(const Tile& tile) const;
  /// How many tiles cover one matrix of the output.
  static int64_t tiles_of(const Operands& operands) {
    return operands.tiles[0].divisor * operands.tiles[1].divisor;
  }

 private:
  Tensor factors_[2], out_;
};

/// The last two axes; for side 1, the other way round.
Matrices matrices_from(const Tensor& tensor, int side = 0);

/// A tensor whose first axes are a batch's, and where its steps along them go.
struct Batched {
  const Tensor& tensor;
  Steps& steps;
};

/// Fills in a walk over `shape`, or returns false if it has too many axes that cannot be merged.
[[nodiscard]] bool walk_batch(const Shape& shape, Walk& walk, std::initializer_list<Batched> all);

}  // namespace brazen::cuda
