#include "core/error.h"
#include "cuda/dense/matrices.h"
#include "cuda/tensors.h"

namespace brazen::cuda {

void multiply_in_tiles(Tensor a, Tensor b, const Tensor& out, const Finish& finish) {
  fail<std::runtime_error>("matmul", "The GPU cannot multiply ", a.shape, " by ", b.shape, ".");
}

}  // namespace brazen::cuda
