// Chooses the products that have a length so short that they only stream one large matrix.

#include <bit>

#include "cuda/dense/gemm.h"
#include "cuda/dense/matrices.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr int64_t kFewRows = 4, kLowRank = 16;
/// Less would leave most of a block's threads idle.
constexpr int64_t kLong = 256;

/// Whether the last axis is dense, and made of aligned packs of `count` elements.
bool has_packs(const Tensor& matrices, int64_t count) {
  return matrices.dim(-1) % count == 0 && has_aligned_rows(matrices, count * matrices.itemsize());
}

/// A small matrix with dense rows, copied if need be.
Tensor with_packs(const Tensor& matrices) {
  if (has_packs(matrices, kVector)) return matrices;
  return row_major(without_repeats(matrices), 16).broadcast_to(matrices.shape);
}

int padded_rank(int64_t rank) { return rank <= 8 ? 8 : kLowRank; }

DenseTile gemv_tile(DenseTile::Kind kind, int m, int n, int k) {
  return {kind, m, n, k, kGemvTileThreads, 1};
}

/// A few rows by a matrix whose columns are dense, as in decoding.
std::optional<DenseTile> for_few_rows(const Tensor& a, const Tensor& b) {
  const int pack = 16 / static_cast<int>(a.itemsize());
  if (a.dim(-2) > kFewRows || a.dtype != b.dtype || !has_packs(a, pack) ||
      !has_packs(transposed(b), pack)) {
    return std::nullopt;
  }
  const auto rows = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(a.dim(-2))));
  return gemv_tile(DenseTile::Kind::dot, rows, kVector, pack * kGemvTileThreads);
}

/// For `large` times `small`, where that has a few float32 columns and may be replaced by a copy.
std::optional<DenseTile> for_low_rank(const Tensor& large, Tensor& small) {
  if (small.dtype != float32 || small.dim(-1) > kLowRank || large.dim(-2) < kLong)
    return std::nullopt;
  const int rank = padded_rank(small.dim(-1));
  if (has_packs(large, kVector)) {
    small = transposed(with_packs(transposed(small)));
    return gemv_tile(DenseTile::Kind::dot, kVector, rank, kVector * kGemvTileThreads);
  }
  if (!has_packs(transposed(large), kVector) || small.dim(-1) % kVector != 0) return std::nullopt;
  small = with_packs(small);
  return gemv_tile(DenseTile::Kind::outer, kWarp * kVector, rank, 32);
}

/// May replace a small operand by a copy.
std::optional<DenseTile> choose_tile(Tensor& a, Tensor& b) {
  const int64_t k = a.dim(-1);
  if (k > 0 && k <= kLowRank && a.dtype == float32 && b.dtype == float32 && b.dim(-1) >= kLong) {
    // Neighbouring threads read neighbouring columns.
    if (a.dim(-2) >= kLong && !is_dense_along(b, -1)) b = with_packs(b);
    return gemv_tile(DenseTile::Kind::shallow, a.dim(-2) >= kLong ? 64 : 16,
                     kGemvTileThreads * kVector, padded_rank(k));
  }
  if (k < kLong) return std::nullopt;
  if (const auto tile = for_few_rows(a, b)) return tile;
  if (const auto tile = for_low_rank(a, b)) return tile;
  Tensor small = transposed(a);
  std::optional<DenseTile> tile = for_low_rank(transposed(b), small);
  a = transposed(small);
  if (tile) std::swap(tile->m, tile->n);
  return tile;
}

}  // namespace

bool try_gemv(Tensor a, Tensor b, const Tensor& out, const Epilogue& epilogue) {
  const std::optional<DenseTile> tile = out.itemsize() <= 4 ? choose_tile(a, b) : std::nullopt;
  if (tile) multiply_in_tiles(a, b, out, epilogue, *tile);
  return tile.has_value();
}

}  // namespace brazen::cuda
