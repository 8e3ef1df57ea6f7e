#pragma once

// A task of op::kQuantizedMatmul or op::kGatherQMM, as every kernel for them takes it.

#include "cuda/kernels/quant/product_args.h"
#include "cuda/kernels/scheduler/args.h"
#include "cuda/quant/weights.h"

namespace brazen::cuda {

/// What BRAZEN_QMM_TIER asks of a gemm. A 0 leaves the choice to the cost model.
struct ForcedTiling {
  int tokens = 0, splits = 0;
};

/// The indices of op::kGatherQMM.
struct Gathering {
  Tensor lhs;  ///< Without data, it stands for the numbers of x's matrices.
  Tensor rhs;
  /// The graph shows that none can be out of range, so a launch can be replayed.
  bool is_in_range = false;
};

struct GemmInputs;

struct QuantizedProduct {
  /// Without indices, matrices of x that meet the same weights are joined into taller ones where
  /// their strides allow, and always if there is only one matrix of weights.
  QuantizedProduct(const Tensor& input, Weights weights, bool transposes,
                   const Gathering* gathering);

  /// The output is row-major.
  void write_to(const Tensor& output);
  Routing routing() const {
    return {args.rhs, args.batch, args.steps[Products::kRhs], args.count, args.w_count,
            args.m,   args.fault};
  }

  Weights w;
  bool transpose;
  Tensor x;  ///< Its rows are dense, and if `transpose` they are aligned to 16 bytes.
  Tensor out;
  Tensor lhs, rhs;  ///< If gathered, broadcast to the output's leading axes.
  Products args{};
  ForcedTiling forced;
  /// If not null, products with the same x, indices and format keep there what they can share.
  GemmInputs* shared = nullptr;
};

/// The name of the row of dispatch.cpp's table that would run.
std::string_view kernel_name(QuantizedProduct& product);
void multiply(QuantizedProduct& product);

}  // namespace brazen::cuda
