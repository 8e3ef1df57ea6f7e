#pragma once

// The kernels for few rows of x (kernels/quant/gemv/), as rows of the table in dispatch.cpp.

#include <algorithm>
#include <bit>

#include "cuda/kernels/quant/gemv/fused_args.h"
#include "cuda/quant/product.h"

namespace brazen::cuda {

/// They read the weights again for each so many rows of x, or tokens, which each cost a thread up
/// to 32 registers.
inline constexpr int64_t kFewRows = 4;

/// A launch of gemv or gemv_sm90. Several products must differ only in their weights' addresses and
/// in how many rows those have. Each block then takes rows of one, or the same rows of a pair.
class GemvPlan {
 public:
  /// Where the kernel is, and the template arguments that the caller chooses.
  struct Types {
    std::string_view header;
    std::string prologue, epilogue, arguments;
  };

  GemvPlan(std::span<const QuantizedProduct> products, bool is_sm90, bool is_paired);

  /// Whether the kernel takes only the GemvArgs of `args`.
  bool is_single() const { return is_sm90_ && !args.products.gathered && args.products.count == 1; }
  int64_t blocks() const {
    return args.products.count * args.token_groups.divisor * args.row_groups.divisor;
  }
  /// How many blocks run at once.
  int64_t resident(int64_t shared_bytes) const;

  /// Completes `args` and `siblings`, and tells the launch before what to prefetch.
  void bind_weights();
  void launch(const Types& types, const void* arguments, size_t bytes, int64_t shared_bytes) const;

  GemvLayout layout;
  BatchedGemvArgs args;
  Sibling siblings[kMaxSiblings] = {};

 private:
  void announce_first_rows() const;

  std::span<const QuantizedProduct> products_;
  std::span<const QuantizedProduct> apart_;  ///< Those that have blocks of their own.
  bool is_sm90_;
  std::vector<Buffer> padded_;
};

/// Whether the rows of every array are whole, aligned vectors.
bool has_whole_vectors(const Weights& w);

bool supports_gemv(const QuantizedProduct& p);
void launch_gemv(const QuantizedProduct& p);

bool supports_gemv_sm90(const QuantizedProduct& p);
void launch_gemv_sm90(const QuantizedProduct& p);
/// Whether gemv_sm90 would take its faster path, which reads the weights once for 16 tokens.
bool uses_fragment_loader(const QuantizedProduct& p);

bool supports_gemv_transposed(const QuantizedProduct& p);
void launch_gemv_transposed(const QuantizedProduct& p);

/// The first power of two that is at least `count`, or else `most`, which is one.
inline int64_t power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
}

}  // namespace brazen::cuda
