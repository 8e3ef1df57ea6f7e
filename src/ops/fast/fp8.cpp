#include "core/ops/fp8.h"

#include "brazen/fast.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

void require_whole_rows(const Inference& in) {
  const Shape& shape = in.shape(0);
  if (shape.empty() || shape.back() == 0 || shape.back() % op::kFp8Alignment != 0) {
    fail(in.name, "The last axis of shape ", shape, " is not a positive multiple of ",
         op::kFp8Alignment, ".");
  }
}

Specs quantize_fp8_infer(const Inference& in) {
  require_float_rows(in);
  require_whole_rows(in);
  return {Spec{in.shape(0), uint8}, Spec{join(dims(in.shape(0), 0, -1), {1}), bfloat16}};
}

Specs fp8_matmul_infer(const Inference& in) {
  require_dtype(in, 0, 2, uint8);
  require_whole_rows(in);
  const Shape &a = in.shape(0), &b = in.shape(1);
  if (b.size() != 2 || b[1] != a.back()) {
    fail(in.name, "For a of shape ", a, ", b must have shape (N, ", a.back(), "), not ", b, ".");
  }
  const Dtype dtype = in.requested.dtype;
  if (dtype != bfloat16 && dtype != float32) {
    fail(in.name, "The sums need the range of bfloat16 or float32, and cannot be ", dtype, ".");
  }
  return {join(dims(a, 0, -1), {b[0]}), dtype};
}

const RegisterRules kQuantizeFp8(op::kQuantizeFp8, {.infer = quantize_fp8_infer});
const RegisterRules kFp8Matmul(op::kFp8Matmul, {.infer = fp8_matmul_infer, .arity = {2}});

}  // namespace

Arrays quantize_fp8(const array& x) { return apply_tuple("quantize_fp8", op::kQuantizeFp8, {x}); }

array fp8_matmul(const array& a, const array& b, Dtype dtype) {
  return apply_op("fp8_matmul", op::kFp8Matmul, {a, b}, {}, {{}, dtype});
}

}  // namespace brazen::fast
