// The product that skips the blocks that its masks turn off.

#include <algorithm>

#include "core/ops/matmul.h"
#include "core/runtime/backend.h"
#include "cuda/dense/matrices.h"
#include "cuda/dense/tiles.h"
#include "cuda/device/driver.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The template arguments of a MaskedPipeline.
struct Pipeline {
  int groups, each, stages;
};

/// One of the op's masks, broadcast to a factor for each block of `matrices`.
struct BlockMask {
  BlockMask(const Task& task, int input, const Tensor& matrices, int64_t block)
      : factors(task.input_or_scalar(input).broadcast_to(
            join(dims(matrices.shape, 0, -2),
                 {ceil_div(matrices.dim(-2), block), ceil_div(matrices.dim(-1), block)}))) {
    if (factors.dtype != bool_ && factors.dtype != matrices.dtype) {
      fail("block_masked_mm", "A mask of ", factors.dtype, " does not suit ", matrices.dtype, ".");
    }
  }

  bool varies_along(int axis) const { return factors.dim(axis) > 1 && factors.stride(axis) != 0; }

  Mask argument(int side = 0) const {
    Mask mask{matrices_from(factors, side), 0, factors.dtype == bool_};
    if (factors.size() == 0 || device_of(factors) == DeviceType::gpu) return mask;
    mask.factors.data = nullptr;
    mask.constant = visit_dtype(
        factors.dtype, [&]<class T>() { return brazen::convert<float>(*factors.as<T>()); });
    return mask;
  }

  Tensor factors;
};

class MaskedProduct {
 public:
  MaskedProduct(const Task& task, const Tensor& a, const Tensor& b, int block)
      : block_(block),
        out_(task.output()),
        tiled_(a, b, out_),
        masks_{{task, 3, a, block}, {task, 4, b, block}},
        out_mask_(task, 2, out_, block) {}

  void run() const {
    if (!run_on_hopper()) run_in_tiles();
  }

 private:
  bool is_scaled() const {
    return std::ranges::any_of(std::array{masks_, masks_ + 1, &out_mask_},
                               [](const BlockMask* mask) { return mask->factors.dtype != bool_; });
  }
  /// Whether the lines of one side differ in the blocks of the depth that they need.
  bool lines_differ(int side) const { return masks_[side].varies_along(side - 2); }
  /// The side of which a tile takes one line of blocks, and shares it among several of the other's.
  int shared_side() const {
    if (lines_differ(0) != lines_differ(1)) return lines_differ(0) ? 0 : 1;
    return out_.dim(-2) <= out_.dim(-1) ? 0 : 1;
  }

  /// A tile for side 0 as the shared one, turned if it is the other.
  Tile oriented(Tile tile) const {
    if (shared_side() == 0 || tile.rows == tile.columns) return tile;
    std::swap(tile.rows, tile.columns);
    std::swap(tile.down, tile.across);
    return tile;
  }

  Tile choose_tile() const {
    const bool is_wide = !lines_differ(0) || !lines_differ(1);
    if (!has_tensor_cores(out_.dtype)) {
      if (block_ == 64) return square_tile(out_.dtype);
      return is_wide ? oriented({32, 128, 16, 4, 32}) : Tile{32, 32, 16, 4, 8};
    }
    if (block_ == 64) return is_wide ? oriented({64, 128, 64, 2, 2, 3}) : Tile{64, 64, 64, 2, 2, 3};
    return is_wide ? oriented({32, 256, 32, 1, 4, 3}) : Tile{32, 32, 32, 1, 2, 4};
  }

  /// The steps of the factors are those of `a` and `b`.
  MaskedArgs arguments(const Tile& tile, const Tensor& a, const Tensor& b) const {
    MaskedArgs args{tiled_.operands(tile),
                    {masks_[0].argument(0), masks_[1].argument(1)},
                    out_mask_.argument()};
    Operands& x = args.operands;
    const Shape batch = dims(out_.shape, 0, -2);
    args.tile_count = product(batch) * TiledProduct::tiles_of(x);
    const bool fits = walk_batch(batch, x.batch,
                                 {{a, x.factors[0].steps},
                                  {b, x.factors[1].steps},
                                  {out_, x.out.steps},
                                  {masks_[0].factors, args.masks[0].factors.steps},
                                  {masks_[1].factors, args.masks[1].factors.steps},
                                  {out_mask_.factors, args.out_mask.factors.steps}});
    if (!fits) fail<std::logic_error>("block_masked_mm", "Cannot walk the batch ", batch, ".");
    return args;
  }

  void run_in_tiles() const {
    const Tile tile = fitted(choose_tile());
    const MaskedArgs args = arguments(tile, tiled_.factor(0), tiled_.factor(1));
    launch(
        kernel("dense/masked.cuh", "masked_product", tiled_.tile_type(tile), block_, is_scaled()),
        launch_of(tile, args.tile_count), args);
  }

  /// Describes a factor to the copy engine, and gives it strides that count its matrices.
  std::optional<Tensor> describe(int side, TensorMap& map) const {
    const Tensor& factor = tiled_.factor(side);
    Tensor distinct = without_repeats(factor);
    const int dense = tiled_.is_dense_in_depth(side) ? -1 - side : side - 2, other = -3 - dense;
    Shape batch = dims(distinct.shape, 0, -2);
    Strides strides[] = {dims(distinct.strides, 0, -2)};
    collapse(batch, strides);
    const int64_t leading = factor.dim(other) > 1 ? factor.stride(other) : 8;
    const int64_t apart = batch[0] > 1 ? strides[0][0] : leading;
    if (batch.size() > 1 || std::min({leading, apart, factor.size()}) <= 0 ||
        std::max({factor.dim(-1), factor.dim(-2), batch[0]}) > INT32_MAX ||
        (2 * (leading | apart) | reinterpret_cast<intptr_t>(factor.data)) % 16 != 0) {
      return std::nullopt;
    }
    const auto unsigned_all = [](auto... values) {
      return std::array{static_cast<cuuint64_t>(values)...};
    };
    const std::array<cuuint32_t, 3> box = {kHopperBlock, kHopperBlock, 1}, ones = {1, 1, 1};
    activate();
    if (BRAZEN_SYMBOL(driver(), cuTensorMapEncodeTiled)(
            reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, factor.data,
            unsigned_all(factor.dim(dense), factor.dim(other), batch[0]).data(),
            unsigned_all(2 * leading, 2 * apart).data(), box.data(), ones.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    distinct.shape = join(dims(distinct.shape, 0, -2), {1, 1});
    distinct.strides = row_major_strides(distinct.shape);
    return distinct.broadcast_to(factor.shape);
  }

  bool run_on_hopper() const {
    if (gpu().architecture != 90 || !is_half(out_.dtype) || block_ != kHopperBlock) return false;
    HopperMaskedArgs args{};
    const std::optional<Tensor> a = describe(0, args.maps[0]), b = describe(1, args.maps[1]);
    if (!a || !b) return false;
    const bool acts_alike = !is_scaled() && !lines_differ(1 - shared_side());
    const auto [groups, each, stages] = acts_alike ? Pipeline{3, 2, 4} : Pipeline{4, 1, 5};
    const int width = groups * each, side = shared_side();
    args.masked = arguments(oriented({block_, width * block_}), *a, *b);
    launch(
        kernel("dense/masked_hopper.cuh", "masked_product_on_hopper",
               instance_of("MaskedPipeline", tiled_.factor_type(side), tiled_.factor_type(1 - side),
                           side, groups, each, stages, is_scaled())),
        {args.masked.tile_count, (4 * groups + 1) * kWarp,
         stages * (width + 1) * kHopperBlockBytes + kSwizzleBytes},
        args);
    return true;
  }

  int block_;
  const Tensor& out_;
  TiledProduct tiled_;
  BlockMask masks_[2], out_mask_;
};

void block_masked_mm_kernel(Task& task) {
  const int64_t block = task.params<op::BlockMaskedMmParams>().block_size;
  if (block != 32 && block != 64) fail("block_masked_mm", "Invalid block size ", block, ".");
  // A walk is sure to cover only so many batch axes.
  const auto is_long = [](int64_t length) { return length > 1; };
  if (std::ranges::count_if(dims(task.output().shape, 0, -2), is_long) > kMaxAxes) {
    return task.run_on_cpu();
  }
  const Tensor& out = task.allocate();
  const Tensor a = with_batch_of(out, task.input(0)), b = with_batch_of(out, task.input(1));
  MaskedProduct(task, a, b, static_cast<int>(block)).run();
}

const RegisterKernel kBlockMaskedMm(op::kBlockMaskedMm, DeviceType::gpu, block_masked_mm_kernel);

}  // namespace
}  // namespace brazen::cuda
