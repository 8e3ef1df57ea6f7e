#pragma once

// One launch for a whole step of op::kFusedLinear that has few tokens
// (kernels/quant/gemv/fused.cuh).

#include <optional>

#include "cuda/quant/gemv.h"

namespace brazen::cuda {

class FusedGemv {
 public:
  /// Gives nothing unless a gemv is the best kernel for the products, and can take them together.
  /// `experts` is 0 if they are not summed.
  static std::optional<FusedGemv> plan(std::span<const QuantizedProduct> products, bool is_paired,
                                       int64_t experts);

  /// Whether every block's repeating a norm of x is faster than a launch for it.
  bool suits_norm() const;
  /// `norm` may be null.
  void launch(const NormPrologueArgs* norm, std::string epilogue, const ProgramArgs& programs);

 private:
  FusedGemv(std::span<const QuantizedProduct> products, bool is_sm90, bool is_paired,
            int64_t experts);

  int64_t x_at() const { return round_up(plan_.layout.bytes(), kVectorBytes); }
  int64_t products_at(bool has_norm) const;
  int64_t product_stride() const;
  int64_t shared_bytes(bool has_norm) const;
  bool fits(bool has_norm) const;
  std::string prologue_for(const NormPrologueArgs& norms) const;

  GemvPlan plan_;
  Dtype dtype_;
  bool is_paired_;
  int64_t experts_;
};

}  // namespace brazen::cuda
