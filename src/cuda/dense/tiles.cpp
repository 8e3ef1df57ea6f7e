#include "cuda/dense/tiles.h"

#include "cuda/dense/blas.h"
#include "cuda/dense/matrices.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

int k_axis(int side) { return -1 - side; }
int row_axis(int side) { return side - 2; }

}  // namespace

Launch launch_of(const DenseTile& tile, Dim3 blocks, bool overlaps) {
  const int64_t stage_bytes = int64_t{2} * (tile.m + tile.n) * tile.k;
  return {blocks, int64_t{tile.down} * tile.across * (tile.stages > 0 ? kWarp : 1),
          tile.stages * stage_bytes, overlaps};
}

bool has_tensor_cores(Dtype dtype) { return is_half(dtype) && gpu().architecture >= 80; }

DenseTile mma_tile(int m, int n, int k, int down, int across, int stages) {
  constexpr int64_t kReservedBytes = 3072;  // For the driver, and the block's own variables.
  DenseTile tile{DenseTile::Kind::mma, m, n, k, down, across, stages};
  while (tile.stages > 2 &&
         launch_of(tile, 1).shared_bytes + kReservedBytes > gpu().shared_bytes / 2)
    --tile.stages;
  return tile;
}

DenseTile square_tile(Dtype dtype) {
  return size_of(dtype) == 8 ? simt_tile(64, 64, 8, 16, 16) : simt_tile(64, 64, 16, 8, 16);
}

DenseGemm::DenseGemm(Tensor a, Tensor b, Tensor out)
    : operands_{std::move(a), std::move(b)}, out_(std::move(out)) {
  for (Tensor& operand : operands_) {
    if (!is_dense_along(operand, -1) && !is_dense_along(operand, -2)) {
      operand = packed(operand, operand.dtype);
    }
  }
}

bool DenseGemm::is_k_major(int side) const { return is_dense_along(operands_[side], k_axis(side)); }

std::string DenseGemm::operand_type(int side) const {
  return instance_of(is_k_major(side) ? "KMajor" : "MnMajor", operands_[side].dtype);
}

std::string DenseGemm::tile_type(const DenseTile& tile) const {
  const auto named = [&](std::string_view name, auto... more) {
    return instance_of(name, operand_type(0), operand_type(1), tile.m, more...);
  };
  using enum DenseTile::Kind;
  if (tile.kind == dot) return named("DotTile", tile.n);
  if (tile.kind == outer) return named("OuterTile", tile.n);
  if (tile.kind == shallow) return named("ShallowTile", tile.k);
  if (tile.kind == simt) return named("SimtTile", tile.n, tile.k, tile.down, tile.across);
  return named("TensorCoreTile", tile.n, tile.k, tile.down, tile.across, tile.stages,
               tile.kind == wgmma);
}

GemmProblem DenseGemm::problem(const DenseTile& tile) const {
  const int64_t m = out_.dim(-2), n = out_.dim(-1);
  return {.operands = {matrices_from(operands_[0], 0), matrices_from(operands_[1], 1)},
          .rows = {m, n},
          .k = operands_[0].dim(-1),
          .tiles = {divider_by(ceil_div(m, tile.m)), divider_by(ceil_div(n, tile.n))},
          .epilogue = Epilogue{}.arguments(out_)};
}

bool DenseGemm::walk_batch(GemmProblem& problem, std::vector<Batched> others) const {
  others.insert(others.end(), {{&operands_[0], &problem.operands[0].steps},
                               {&operands_[1], &problem.operands[1].steps},
                               {&out_, &problem.out_steps}});
  std::vector<Strides> strides;
  strides.reserve(others.size());
  for (const Batched& each : others)
    strides.push_back(dims(each.tensor->strides, 0, out_.ndim() - 2));
  std::vector<Steps> steps(others.size());
  if (!make_walk(dims(out_.shape, 0, -2), strides, problem.batch, steps)) return false;
  for (size_t i = 0; i < others.size(); ++i) *others[i].steps = steps[i];
  return true;
}

int64_t DenseGemm::tile_count(const DenseTile& tile) const {
  return product(dims(out_.shape, 0, -2)) * ceil_div(out_.dim(-2), tile.m) *
         ceil_div(out_.dim(-1), tile.n);
}

Matrices matrices_from(const Tensor& tensor, int side) {
  return {tensor.data, {tensor.stride(row_axis(side)), tensor.stride(k_axis(side))}, {}};
}

}  // namespace brazen::cuda
