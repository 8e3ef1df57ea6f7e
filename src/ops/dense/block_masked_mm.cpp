#include "brazen/elementwise.h"
#include "brazen/matmul.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/matmul.h"
#include "ops/dense/matmul.h"

namespace brazen {
namespace {

constexpr std::string_view kName = "block_masked_mm";
enum Input : uint8_t { kLeft, kRight, kOutMask, kLeftMask, kRightMask };

/// The shape with one element for each block of its matrices.
Shape in_blocks(const Shape& shape, int64_t block) {
  return join(dims(shape, 0, -2),
              {ceil_div(shape[shape.size() - 2], block), ceil_div(shape.back(), block)});
}

void require_block_size(int64_t block) {
  if (block != 32 && block != 64) fail(kName, "block_size must be 32 or 64, but is ", block, ".");
}

Specs block_masked_mm_infer(const Inference& in) {
  const int64_t block = in.params.as<op::BlockMaskedMmParams>().block_size;
  require_block_size(block);
  const Shape shape = product_shape(in.name, in.shape(kLeft), in.shape(kRight));
  const Dtype dtype = in.dtype(kLeft);
  require_factors(in, 2, dtype, DtypeCategory::floating);
  require_narrow_float(in.name, "The inputs", dtype);
  const auto require_mask = [&](Input mask, const Shape& matrices) {
    const Shape blocks = in_blocks(join(dims(shape, 0, -2), dims(matrices, -2)), block);
    if (in.dtype(mask) != bool_) require_dtype(in, mask, mask + 1, dtype);
    if (dims(in.shape(mask), -2) != dims(blocks, -2) || !broadcasts_to(in.shape(mask), blocks)) {
      fail(in.name, "A mask of shape ", in.shape(mask), " does not suit the blocks' shape ", blocks,
           ".");
    }
  };
  require_mask(kOutMask, shape);
  require_mask(kLeftMask, in.shape(kLeft));
  require_mask(kRightMask, in.shape(kRight));
  return {shape, dtype};
}

/// A mask with its last two axes spelled out for the blocks of `matrices`, or one that is all on.
array fitted(std::string_view what, const OptionalArray& mask, const Shape& matrices, int64_t block,
             Dtype dtype) {
  const Shape full = in_blocks(matrices, block);
  if (!mask) return broadcast_to(array(true), dims(full, -2));
  if (!broadcasts_to(mask->shape(), full)) {
    fail(kName, "Cannot broadcast ", what, ", of shape ", mask->shape(), ", to the blocks' shape ",
         full, ".");
  }
  const array factors = atleast_2d(mask->dtype() == bool_ ? *mask : astype(*mask, dtype));
  return broadcast_to(factors, join(dims(factors.shape(), 0, -2), dims(full, -2)));
}

array scaled_by_blocks(const array& a, const array& mask, int64_t block) {
  const array rows = slice_axis(repeat(mask, block, -2), -2, 0, a.shape(-2));
  const array factors = slice_axis(repeat(rows, block, -1), -1, 0, a.shape(-1));
  // A block that is off hides its NaNs. Its finite values stay, for a learned mask's gradient.
  return where(factors != 0 || isfinite(a), a, array(0, a.dtype())) * factors;
}

array sum_of_blocks(const array& a, int64_t block) {
  const Shape blocks = in_blocks(a.shape(), block);
  const int64_t down = blocks[blocks.size() - 2];
  const int64_t across = blocks.back();
  const Shape before(a.ndim(), 0);
  const Shape after =
      join(dims(before, 2), {down * block - a.shape(-2), across * block - a.shape(-1)});
  return sum(
      reshape(pad(a, before, after), join(dims(blocks, 0, -2), {down, block, across, block})),
      {-3, -1});
}

Derivatives block_masked_mm_vjp(const Call& call, std::span<const array> cotangents,
                                const InputMask& wanted) {
  const auto block = static_cast<int>(call.params.as<op::BlockMaskedMmParams>().block_size);
  const auto& in = call.inputs;
  const array& cotangent = cotangents[0];
  const auto learned = [&](Input mask) { return wanted[mask] && in[mask].dtype() != bool_; };
  Derivatives result(in.size());

  // `product` takes the mask to apply to its result. A learned mask needs the blocks that are off.
  const auto through = [&](Input factor, Input mask, const auto& product) {
    if (!learned(mask)) {
      if (wanted[factor]) result[factor] = product(in[mask]);
      return;
    }
    const array unmasked = product(std::nullopt);
    result[mask] = sum_of_blocks(unmasked * in[factor], block);
    if (wanted[factor]) result[factor] = scaled_by_blocks(unmasked, in[mask], block);
  };
  through(kLeft, kLeftMask, [&](const OptionalArray& mask) {
    return block_masked_mm(cotangent, matrix_transpose(in[kRight]), block, mask, in[kOutMask],
                           matrix_transpose(in[kRightMask]));
  });
  through(kRight, kRightMask, [&](const OptionalArray& mask) {
    return block_masked_mm(matrix_transpose(in[kLeft]), cotangent, block, mask,
                           matrix_transpose(in[kLeftMask]), in[kOutMask]);
  });
  if (learned(kOutMask)) {
    const array unmasked =
        block_masked_mm(in[kLeft], in[kRight], block, std::nullopt, in[kLeftMask], in[kRightMask]);
    result[kOutMask] = sum_of_blocks(unmasked * cotangent, block);
  }
  return result;
}

const RegisterRules kBlockMaskedMm(op::kBlockMaskedMm, {.infer = block_masked_mm_infer,
                                                        .arity = {5},
                                                        .vjp = block_masked_mm_vjp,
                                                        .jvp = multilinear_jvp,
                                                        .vmap = batched_product_vmap});

}  // namespace

array block_masked_mm(const array& a, const array& b, int block_size, const OptionalArray& mask_out,
                      const OptionalArray& mask_lhs, const OptionalArray& mask_rhs) {
  if (!mask_out && !mask_lhs && !mask_rhs) return matmul(a, b);
  require_block_size(block_size);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Factors factors(kName, a, b, dtype);
  const Shape shape = product_shape(kName, factors.a.shape(), factors.b.shape());
  const auto batch_of = [&](const array& factor) {
    return join(dims(shape, 0, -2), dims(factor.shape(), -2));
  };
  const array out = fitted("mask_out", mask_out, shape, block_size, dtype);
  const array left = fitted("mask_lhs", mask_lhs, batch_of(factors.a), block_size, dtype);
  const array right = fitted("mask_rhs", mask_rhs, batch_of(factors.b), block_size, dtype);
  if (dtype == float64) {
    const array product = matmul(scaled_by_blocks(factors.a, left, block_size),
                                 scaled_by_blocks(factors.b, right, block_size));
    return factors.restore(scaled_by_blocks(product, out, block_size));
  }
  return factors.restore(apply_op(kName, op::kBlockMaskedMm,
                                  {factors.a, factors.b, out, left, right},
                                  Params::of(op::BlockMaskedMmParams{block_size})));
}

}  // namespace brazen
