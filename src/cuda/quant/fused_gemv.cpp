#include "cuda/quant/fused_gemv.h"

#include "cuda/launch/launch.h"
#include "cuda/quant/siblings.h"
#include "cuda/tensors.h"

namespace brazen::cuda {

std::optional<FusedGemv> FusedGemv::plan(std::span<const QuantizedProduct> products, bool is_paired,
                                         int64_t experts) {
  std::optional<QuantizedProduct> joined = as_one_product(products, is_paired);
  const std::string_view name = joined ? kernel_name(*joined) : "";
  if (name != "gemv" && name != "gemv_sm90") return std::nullopt;
  FusedGemv fused(products, name == "gemv_sm90", is_paired, experts);
  const bool has_counters = experts == 0 || fused.plan_.blocks() <= experts * kMaxSplitTiles;
  if (!has_counters || !fused.fits(false)) return std::nullopt;
  return fused;
}

FusedGemv::FusedGemv(std::span<const QuantizedProduct> products, bool is_sm90, bool is_paired,
                     int64_t experts)
    : plan_(products, is_sm90, is_paired),
      dtype_(products[0].x.dtype),
      is_paired_(is_paired),
      experts_(experts) {}

int64_t FusedGemv::products_at(bool has_norm) const {
  const Products& products = plan_.args.products;
  return x_at() + (has_norm ? products.m * products.k * size_of(dtype_) : 0);
}

int64_t FusedGemv::product_stride() const {
  return round_up(plan_.args.block_rows, plan_.layout.rows()) << is_paired_;
}

int64_t FusedGemv::shared_bytes(bool has_norm) const {
  const int64_t tokens = std::min<int64_t>(plan_.args.products.m, plan_.layout.tokens);
  return products_at(has_norm) + tokens * product_stride() * size_of(dtype_);
}

/// As many blocks must run at once as without fusion.
bool FusedGemv::fits(bool has_norm) const {
  constexpr int64_t kNormBytes = 1024;  // Its own variables, padded.
  return plan_.resident(shared_bytes(has_norm) + has_norm * kNormBytes) ==
         plan_.resident(plan_.layout.bytes());
}

bool FusedGemv::suits_norm() const {
  // A block takes its tokens in turn, and each turn costs about half as much as a launch.
  constexpr int64_t kMostTokens = 2, kMostWaves = 2;
  const Products& products = plan_.args.products;
  return !products.gathered && products.m <= kMostTokens && fits(true) &&
         plan_.blocks() <= kMostWaves * plan_.resident(plan_.layout.bytes());
}

std::string FusedGemv::prologue_for(const NormPrologueArgs& norms) const {
  const auto is_plain = [](const RowNorm& norm) {
    return norm.weight != nullptr && norm.bias == nullptr && norm.centered == 0;
  };
  const bool has_residual = norms.residual != nullptr;
  const int threads = plan_.layout.threads();
  const bool are_plain = is_plain(norms.norm) && (!has_residual || is_plain(norms.post_norm)) &&
                         plan_.args.products.k * size_of(dtype_) <= threads * kVectorBytes;
  return instance_of("NormalizeX", dtype_, has_residual, are_plain ? threads : 0);
}

void FusedGemv::launch(const NormPrologueArgs* norm, std::string epilogue,
                       const ProgramArgs& programs) {
  plan_.bind_weights();
  const std::string prologue = norm != nullptr ? prologue_for(*norm) : instance_of("LoadX", dtype_);
  const auto launch_with = [&]<class Base>(const Base& base, std::string_view base_name) {
    Fused<Base, false> args{base,
                            {},
                            norm != nullptr ? *norm : NormPrologueArgs{},
                            programs,
                            static_cast<int>(x_at()),
                            static_cast<int>(products_at(norm != nullptr)),
                            static_cast<int>(product_stride()),
                            divider_by(experts_)};
    std::ranges::copy(plan_.siblings, args.siblings);
    plan_.launch({"quant/gemv/fused.cuh", prologue, std::move(epilogue),
                  instance_of("Fused", base_name, is_paired_)},
                 &args, sizeof(args), shared_bytes(norm != nullptr));
  };
  if (plan_.is_single()) return launch_with(static_cast<const GemvArgs&>(plan_.args), "GemvArgs");
  launch_with(plan_.args, "BatchedGemvArgs");
}

}  // namespace brazen::cuda
