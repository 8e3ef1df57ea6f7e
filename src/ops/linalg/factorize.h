#pragma once

// What the builders and the rules of linear algebra share.

#include "core/ops/linalg.h"
#include "ops/infer.h"

namespace brazen::linalg {

/// Fails, naming `name`, unless op::kSolve can take these matrices.
void check_system(std::string_view name, const Shape& a, const Shape& b, Dtype dtype);

Specs factorization_infer(const Inference& in);
Specs solve_infer(const Inference& in);
Specs pseudo_inverse_infer(const Inference& in);

/// Applies one of the factorisations. Errors name `name`.
Arrays factorize(std::string_view name, const Op& op, const array& a, const Params& params = {});

/// Solves for matrices `b` of the dtype of `a`. The batch axes broadcast.
array solve_part(std::string_view name, const array& a, const array& b, op::MatrixPart part);

}  // namespace brazen::linalg
