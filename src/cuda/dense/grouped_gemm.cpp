// Products of chosen matrices, and over chosen parts of k. The indices stay on the GPU.

#include "core/ops/matmul.h"
#include "core/runtime/backend.h"
#include "cuda/dense/matrices.h"
#include "cuda/dense/tiles.h"
#include "cuda/expert_sort.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A tile for products that have about this many rows.
DenseTile choose_tile(Dtype dtype, int64_t rows) {
  if (!has_tensor_cores(dtype)) {
    return rows <= kFlatTile.m && dtype != float64 ? kFlatTile : square_tile(dtype);
  }
  if (rows <= 8) return mma_tile(16, 64, 128, 1, 4, 4);
  if (gpu().architecture == 90)
    return rows <= 40 ? wgmma_tile(64, 128, 4) : wgmma_tile(128, 256, 4);
  return rows <= 96 ? mma_tile(64, 128, 64, 2, 2, 3) : mma_tile(128, 128, 32, 2, 2, 4);
}

/// Which of `operand`'s matrices each matrix of `out` takes. May replace `indices` by a copy.
Routing route(Tensor& indices, const Tensor& operand, const Tensor& out) {
  Routing routing{.products = indices.size(), .experts = operand.dim(0), .rows = out.dim(-2)};
  for (Strides strides = indices.strides;
       !make_walk(indices.shape, {&strides, 1}, routing.batch, {&routing.steps, 1});
       strides = indices.strides) {
    indices = row_major(indices);
  }
  routing.indices = index_array(indices);
  return routing;
}

/// Sorting costs a launch, which pays if the products are few rows each and share matrices of b.
bool should_sort(const Routing& routing) {
  return routing.rows < 128 && routing.experts > 0 &&
         routing.products >= std::max<int64_t>(16, routing.experts / 2) &&
         routing.products <= INT32_MAX / 16;
}

void gather_mm_kernel(Task& task) {
  Tensor a = task.input(0);
  // Rows from several matrices make up a tile, so each must be dense by itself.
  if (!is_dense_along(a, -1)) a = row_major(a);
  const Tensor& out = task.allocate();
  const DenseGemm gemm(a, task.input(1), out);
  const Tensor& b = gemm.operand(1);
  const Shape batch = dims(out.shape, 0, -2);
  Tensor lhs = task.input(2).broadcast_to(batch), rhs = task.input(3).broadcast_to(batch);
  const Routing right = route(rhs, b, out);
  const bool sorts = should_sort(right);
  const int64_t m = right.rows, n = out.dim(-1);
  const DenseTile tile =
      choose_tile(out.dtype, sorts ? ceil_div(right.products, right.experts) * m : m);
  const SortedByExpert sorted = sorts ? sort_by_expert(right, tile.m) : SortedByExpert{};

  GroupedGemmArgs args{gemm.problem(tile),
                       {route(lhs, a, out), right},
                       {a.stride(0), b.stride(0)},
                       divider_by(m),
                       sorted.tiles,
                       sorted.order};
  args.problem.epilogue = {out.data, right.products * m, n, n};
  const int64_t blocks = sorts ? sorted.tile_count * ceil_div(n, tile.n) : gemm.tile_count(tile);
  launch(kernel("dense/grouped_gemm.cuh", "grouped_gemm", gemm.tile_type(tile), gemm.store_type()),
         launch_of(tile, blocks, true), args);
}

void segmented_mm_kernel(Task& task) {
  const Tensor& out = task.allocate();
  const DenseGemm gemm(with_batch_of(out, task.input(0)), with_batch_of(out, task.input(1)), out);
  const DenseTile tile = choose_tile(out.dtype, out.dim(-2));
  SegmentedGemmArgs args{gemm.problem(tile)};
  Tensor segments = task.input(2);
  while (!gemm.walk_batch(args.problem, {{&segments, &args.bound_steps}}))
    segments = row_major(segments);
  args.bounds = index_array(segments);
  args.bound_stride = segments.stride(-1);
  launch(
      kernel("dense/grouped_gemm.cuh", "segmented_gemm", gemm.tile_type(tile), gemm.store_type()),
      launch_of(tile, gemm.tile_count(tile)), args);
}

const RegisterKernel kGatherMm(op::kGatherMm, DeviceType::gpu, gather_mm_kernel);
const RegisterKernel kSegmentedMm(op::kSegmentedMm, DeviceType::gpu, segmented_mm_kernel);

}  // namespace
}  // namespace brazen::cuda
