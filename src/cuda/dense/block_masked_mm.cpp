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

/// Template arguments of sm90_masked_gemm.
struct Sm90Shape {
  int groups, each, stages;
};

/// One of the op's masks, broadcast to a factor for each block of `matrices`.
struct MaskInput {
  MaskInput(const Task& task, int input, const Tensor& matrices, int64_t block)
      : factors(task.input_or_scalar(input).broadcast_to(
            join(dims(matrices.shape, 0, -2),
                 {ceil_div(matrices.dim(-2), block), ceil_div(matrices.dim(-1), block)}))) {}

  bool varies_along(int axis) const { return factors.dim(axis) > 1 && factors.stride(axis) != 0; }

  BlockMask argument(int side = 0) const {
    BlockMask mask{matrices_from(factors, side), 0, factors.dtype == bool_};
    if (factors.size() == 0 || device_of(factors) == DeviceType::gpu) return mask;
    mask.factors.data = nullptr;
    mask.constant = visit_dtype(
        factors.dtype, [&]<class T>() { return brazen::convert<float>(*factors.as<T>()); });
    return mask;
  }

  Tensor factors;
};

class MaskedGemm {
 public:
  MaskedGemm(const Task& task, const Tensor& a, const Tensor& b, int block)
      : block_(block),
        out_(task.output()),
        gemm_(a, b, out_),
        masks_{{task, 3, a, block}, {task, 4, b, block}},
        out_mask_(task, 2, out_, block) {}

  void run() const {
    if (!run_on_sm90()) run_in_tiles();
  }

 private:
  bool is_scaled() const {
    return std::ranges::any_of(std::array{masks_, masks_ + 1, &out_mask_},
                               [](const MaskInput* mask) { return mask->factors.dtype != bool_; });
  }
  /// Whether the rows of one operand differ in the blocks of k that they need.
  bool rows_differ(int side) const { return masks_[side].varies_along(side - 2); }
  /// The side of which a tile takes one line of blocks, and shares it among several of the other's.
  int shared_side() const {
    if (rows_differ(0) != rows_differ(1)) return rows_differ(0) ? 0 : 1;
    return out_.dim(-2) <= out_.dim(-1) ? 0 : 1;
  }

  /// A tile for side 0 as the shared one, turned if it is the other.
  DenseTile oriented(DenseTile tile) const {
    if (shared_side() == 0 || tile.m == tile.n) return tile;
    std::swap(tile.m, tile.n);
    std::swap(tile.down, tile.across);
    return tile;
  }

  DenseTile choose_tile() const {
    const bool is_wide = !rows_differ(0) || !rows_differ(1);
    if (!has_tensor_cores(out_.dtype)) {
      if (block_ == 64) return square_tile(out_.dtype);
      return is_wide ? oriented(simt_tile(32, 128, 16, 4, 32)) : simt_tile(32, 32, 16, 4, 8);
    }
    if (block_ == 64) return oriented(mma_tile(64, is_wide ? 128 : 64, 64, 2, 2, 3));
    return is_wide ? oriented(mma_tile(32, 256, 32, 1, 4, 3)) : mma_tile(32, 32, 32, 1, 2, 4);
  }

  void fill(MaskedGemmArgs& args, const DenseTile& tile, std::vector<Batched> others = {}) const {
    args = {
        gemm_.problem(tile), {masks_[0].argument(0), masks_[1].argument(1)}, out_mask_.argument()};
    others.insert(others.end(), {{&masks_[0].factors, &args.masks[0].factors.steps},
                                 {&masks_[1].factors, &args.masks[1].factors.steps},
                                 {&out_mask_.factors, &args.out_mask.factors.steps}});
    if (!gemm_.walk_batch(args.problem, std::move(others)))
      fail<std::logic_error>("block_masked_mm", "Cannot walk the batch of ", out_.shape, ".");
  }

  void run_in_tiles() const {
    const DenseTile tile = choose_tile();
    MaskedGemmArgs args{};
    fill(args, tile);
    launch(
        kernel("dense/masked_gemm.cuh", "masked_gemm", gemm_.tile_type(tile), block_, is_scaled()),
        launch_of(tile, gemm_.tile_count(tile)), args);
  }

  /// Makes an operand's tensor map for TMA, and gives it strides that count its matrices.
  std::optional<Tensor> describe(int side, uint64_t* map) const {
    const Tensor& operand = gemm_.operand(side);
    Tensor distinct = without_repeats(operand);
    const int dense = gemm_.is_k_major(side) ? -1 - side : side - 2, other = -3 - dense;
    Shape batch = dims(distinct.shape, 0, -2);
    Strides strides[] = {dims(distinct.strides, 0, -2)};
    collapse(batch, strides);
    const int64_t leading = operand.dim(other) > 1 ? operand.stride(other) : 8;
    const int64_t apart = batch[0] > 1 ? strides[0][0] : leading;
    if (batch.size() > 1 || std::min({leading, apart, operand.size()}) <= 0 ||
        std::max({operand.dim(-1), operand.dim(-2), batch[0]}) > INT32_MAX ||
        (2 * (leading | apart) | reinterpret_cast<intptr_t>(operand.data)) % 16 != 0) {
      return std::nullopt;
    }
    const auto unsigned_all = [](auto... values) {
      return std::array{static_cast<cuuint64_t>(values)...};
    };
    const std::array<cuuint32_t, 3> box = {kSm90Block, kSm90Block, 1}, ones = {1, 1, 1};
    activate();
    if (BRAZEN_SYMBOL(driver(), cuTensorMapEncodeTiled)(
            reinterpret_cast<CUtensorMap*>(map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, operand.data,
            unsigned_all(operand.dim(dense), operand.dim(other), batch[0]).data(),
            unsigned_all(2 * leading, 2 * apart).data(), box.data(), ones.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    distinct.shape = join(dims(distinct.shape, 0, -2), {1, 1});
    distinct.strides = row_major_strides(distinct.shape);
    return distinct.broadcast_to(operand.shape);
  }

  bool run_on_sm90() const {
    if (gpu().architecture != 90 || !is_half(out_.dtype) || block_ != kSm90Block) return false;
    Sm90MaskedGemmArgs args{};
    const std::optional<Tensor> a = describe(0, args.maps[0]), b = describe(1, args.maps[1]);
    if (!a || !b) return false;
    const bool acts_alike = !is_scaled() && !rows_differ(1 - shared_side());
    const auto [groups, each, stages] = acts_alike ? Sm90Shape{3, 2, 4} : Sm90Shape{4, 1, 5};
    const int width = groups * each, side = shared_side();
    const DenseTile tile = oriented(wgmma_tile(block_, width * block_, stages));
    fill(args.masked, tile, {{&*a, &args.map_steps[0]}, {&*b, &args.map_steps[1]}});
    launch(
        kernel("dense/sm90_masked_gemm.cuh", "sm90_masked_gemm", gemm_.operand_type(side),
               gemm_.operand_type(1 - side), side, groups, each, stages, is_scaled()),
        {gemm_.tile_count(tile), (4 * groups + 1) * kWarp, stages * (width + 1) * kSm90BlockBytes},
        args);
    return true;
  }

  int block_;
  const Tensor& out_;
  DenseGemm gemm_;
  MaskInput masks_[2], out_mask_;
};

void block_masked_mm_kernel(Task& task) {
  const int64_t block = task.params<op::BlockMaskedMmParams>().block_size;
  // A walk is sure to cover only so many batch axes.
  const auto is_long = [](int64_t length) { return length > 1; };
  if (std::ranges::count_if(dims(task.output().shape, 0, -2), is_long) > kMaxAxes) {
    return task.run_on_cpu("it has too many batch axes");
  }
  const Tensor& out = task.allocate();
  const Tensor a = with_batch_of(out, task.input(0)), b = with_batch_of(out, task.input(1));
  MaskedGemm(task, a, b, static_cast<int>(block)).run();
}

const RegisterKernel kBlockMaskedMm(op::kBlockMaskedMm, DeviceType::gpu, block_masked_mm_kernel);

}  // namespace
}  // namespace brazen::cuda
