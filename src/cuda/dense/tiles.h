#pragma once

// The host's side of the tiles that our own products are built from (kernels/dense/loader.cuh).

#include <string>
#include <vector>

#include "core/tensor.h"
#include "cuda/kernels/dense/args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

/// Which of the kernels' tiles it is, and its shape.
struct DenseTile {
  enum class Kind : uint8_t { simt, mma, wgmma, dot, outer, shallow };

  Kind kind;
  int m, n, k;
  int down, across;  ///< Its threads or, if it has stages, its warps.
  int stages = 0;
};

/// A launch of blocks that each run a tile.
Launch launch_of(const DenseTile& tile, Dim3 blocks, bool overlaps = false);

/// Whether a TensorCoreTile can multiply this dtype here.
bool has_tensor_cores(Dtype dtype);
/// It gets as many of its stages, but at least two, as let two blocks share one of this card's
/// multiprocessors. Its four warps alone would leave the tensor cores waiting.
DenseTile mma_tile(int m, int n, int k, int down, int across, int stages);
/// Only sm_90 has these.
constexpr DenseTile wgmma_tile(int m, int n, int stages) {
  return {DenseTile::Kind::wgmma, m, n, kSm90Block, m / 16, 1, stages};
}
constexpr DenseTile simt_tile(int m, int n, int k, int down, int across) {
  return {DenseTile::Kind::simt, m, n, k, down, across};
}
/// A SimtTile for any shape, and one for a few rows.
DenseTile square_tile(Dtype dtype);
inline constexpr DenseTile kFlatTile = simt_tile(16, 128, 32, 4, 32);

/// A tensor whose first axes are a batch's, and where its steps along them go.
struct Batched {
  const Tensor* tensor;
  Steps* steps;
};

/// The operands of a product in a form that tiles can read, and its output.
class DenseGemm {
 public:
  /// Copies an operand that is dense along neither of its last two axes.
  DenseGemm(Tensor a, Tensor b, Tensor out);

  const Tensor& operand(int side) const { return operands_[side]; }
  bool is_k_major(int side) const;
  /// "KMajor<...>" or "MnMajor<...>"
  std::string operand_type(int side) const;
  /// "SimtTile<...>", for example.
  std::string tile_type(const DenseTile& tile) const;
  /// "Store<...>"
  std::string store_type() const { return instance_of("Store", out_.dtype); }

  /// Everything but the batch.
  GemmProblem problem(const DenseTile& tile) const;
  /// Fills in the batch, which the operands share with the output and with `others`. Returns false
  /// if it has too many axes that cannot be merged.
  [[nodiscard]] bool walk_batch(GemmProblem& problem, std::vector<Batched> others = {}) const;
  /// How many tiles cover the whole output.
  int64_t tile_count(const DenseTile& tile) const;

 private:
  Tensor operands_[2], out_;
};

/// The last two axes; for side 1, the other way round.
Matrices matrices_from(const Tensor& tensor, int side = 0);

}  // namespace brazen::cuda
