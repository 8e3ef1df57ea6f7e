#pragma once

#include <optional>
#include <string>
#include <vector>

#include "brazen/cuda.h"
#include "core/graph/op.h"

namespace brazen::op {

/// A CUDA kernel of the user's, which its payload describes. Gives a tuple.
inline constinit Op kUserKernel{"UserKernel"};

struct UserKernel : Payload {
  /// Which facts about an input follow its pointer among the kernel's parameters, in this order.
  struct Facts {
    bool shape = false, strides = false, ndim = false;
  };
  /// The length of the int32 shapes and int64 strides that kernels get.
  static constexpr int kMaxDims = 16;

  std::string name;
  std::string code;  ///< A whole program, or else PTX or a cubin.
  bool is_compiled = false;
  std::vector<Facts> facts;
  std::vector<cuda::KernelScalar> scalars;  ///< They follow the outputs' pointers.
  cuda::KernelLaunch launch;
};

}  // namespace brazen::op
