// Products of chosen matrices, and over chosen parts of the depth. The indices stay on the GPU.

#include "core/ops/matmul.h"
#include "core/runtime/backend.h"
#include "cuda/dense/matrices.h"
#include "cuda/dense/tiles.h"
#include "cuda/device/allocator.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A tile for products that have about this many rows.
Tile choose_tile(Dtype dtype, int64_t rows) {
  if (!has_tensor_cores(dtype)) {
    return rows <= kFlatTile.rows && dtype != float64 ? kFlatTile : square_tile(dtype);
  }
  if (rows <= 8) return fitted({16, 64, 128, 1, 4, 4});
  if (gpu().architecture == 90)
    return rows <= 40 ? group_tile(64, 128, 4) : group_tile(128, 256, 4);
  return fitted(rows <= 96 ? Tile{64, 128, 64, 2, 2, 3} : Tile{128, 128, 32, 2, 2, 4});
}

/// Makes a walk over `batch`, and describes two arrays of integers whose first axes are its own.
void walk_integers(const Shape& batch, std::span<Tensor, 2> tensors, Walk& walk,
                   std::span<Integers, 2> integers) {
  while (!walk_batch(batch, walk,
                     {{tensors[0], integers[0].steps}, {tensors[1], integers[1].steps}})) {
    for (Tensor& tensor : tensors) tensor = row_major(tensor);
  }
  for (int i = 0; i < 2; ++i) {
    integers[i].data = tensors[i].data;
    integers[i].bytes = static_cast<int>(tensors[i].itemsize());
    integers[i].is_signed = issubdtype(tensors[i].dtype, DtypeCategory::signedinteger);
  }
}

/// Sorting the pairs costs a launch, which pays if they are few rows each and share matrices of b.
bool should_group(int64_t pairs, int64_t rows_of_pair, int64_t matrices) {
  return rows_of_pair < 128 && matrices > 0 && matrices < kGroupingThreads &&
         pairs >= std::max<int64_t>(16, matrices / 2) && pairs <= INT32_MAX / 16;
}

void gather_mm_kernel(Task& task) {
  Tensor a = task.input(0);
  // Rows from several matrices make up a tile, so each must be dense by itself.
  if (!is_dense_along(a, -1)) a = row_major(a);
  const Tensor& out = task.allocate();
  const TiledProduct tiled(a, task.input(1), out);
  const Tensor& b = tiled.factor(1);
  const Shape batch = dims(out.shape, 0, -2);
  const int64_t pairs = product(batch), rows = out.dim(-2), matrices = b.dim(0);
  const bool groups = should_group(pairs, rows, matrices);
  const Tile tile = choose_tile(out.dtype, groups ? ceil_div(pairs, matrices) * rows : rows);

  GatherArgs args{tiled.operands(tile),       {},    {a.dim(0), matrices},
                  {a.stride(0), b.stride(0)}, pairs, divider_by(rows)};
  Tensor indices[] = {task.input(2).broadcast_to(batch), task.input(3).broadcast_to(batch)};
  walk_integers(batch, indices, args.operands.batch, args.indices);
  args.row_tile_count = pairs * args.operands.tiles[0].divisor;
  Buffer tables;
  if (groups) {
    // Each group may end in a tile that is not full.
    args.row_tile_count = pairs * rows / tile.rows + std::min(pairs, matrices + 1);
    args.tile_rows = tile.rows;
    tables =
        allocate(args.row_tile_count * int64_t{sizeof(RowTile)} + pairs * int64_t{sizeof(int)});
    args.row_tiles = reinterpret_cast<RowTile*>(tables.data());
    args.order = reinterpret_cast<int*>(args.row_tiles + args.row_tile_count);
    launch(kernel("dense/gathered.cuh", "group_pairs"), {1, kGroupingThreads, 0, true}, args);
  }
  Launch shape = launch_of(tile, args.row_tile_count * args.operands.tiles[1].divisor);
  shape.overlaps = true;
  launch(kernel("dense/gathered.cuh", "gathered_product", tiled.tile_type(tile)), shape, args);
}

void segmented_mm_kernel(Task& task) {
  const Tensor& out = task.allocate();
  const TiledProduct tiled(task.input(0), task.input(1), out);
  const Tile tile = choose_tile(out.dtype, out.dim(-2));
  const Shape batch = dims(out.shape, 0, -2);
  const Tensor& segments = task.input(2);
  const Strides strides = dims(segments.strides, 0, -1);
  Tensor bounds[] = {segments.view(batch, strides),
                     segments.view(batch, strides, segments.stride(-1))};
  SegmentedArgs args{tiled.operands(tile)};
  walk_integers(batch, bounds, args.operands.batch, args.bounds);
  launch(kernel("dense/gathered.cuh", "segmented_product", tiled.tile_type(tile)),
         launch_of(tile, product(batch) * TiledProduct::tiles_of(args.operands)), args);
}

const RegisterKernel kGatherMm(op::kGatherMm, DeviceType::gpu, gather_mm_kernel);
const RegisterKernel kSegmentedMm(op::kSegmentedMm, DeviceType::gpu, segmented_mm_kernel);

}  // namespace
}  // namespace brazen::cuda
