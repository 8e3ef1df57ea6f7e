#include "ops/infer.h"

#include "ops/rules.h"

namespace brazen {

Specs infer(const Inference& in) {
  const Rules& rules = *in.op.rules;
  if (in.count() < rules.arity.min || in.count() > rules.arity.max) {
    fail(in.name, "Cannot take ", in.count(), " inputs.");
  }
  return rules.infer(in);
}

array apply_op(std::string_view name, const Op& op, Inputs&& inputs, Params&& params,
               const Spec& requested) {
  Specs results = infer({InputSpecs(inputs), name, op, params, requested});
  return make_node(op, std::move(results[0].shape), results[0].dtype, std::move(inputs),
                   std::move(params));
}

Arrays apply_tuple(std::string_view name, const Op& op, Inputs&& inputs, Params&& params,
                   const Spec& requested) {
  const Specs results = infer({InputSpecs(inputs), name, op, params, requested});
  if (results.size() == 1) {
    return {
        make_node(op, results[0].shape, results[0].dtype, std::move(inputs), std::move(params))};
  }
  return make_tuple(op, {results.begin(), results.end()}, std::move(inputs), std::move(params));
}

Shape check_as_float32(std::string_view name, const Op& op, std::span<const array> inputs,
                       const Params& params) {
  std::vector<Spec> narrowed;
  for (const array& input : inputs) {
    narrowed.push_back({free_shape(input), input.dtype() == float64 ? float32 : input.dtype()});
  }
  SmallVector<const Spec*, 8> specs;
  for (const Spec& spec : narrowed) specs.push_back(&spec);
  return infer({InputSpecs(specs), name, op, params, {{}, float32}})[0].shape;
}

Specs like_first_input(const Inference& in) { return {in.shape(0), in.dtype(0)}; }

void require_floating(std::string_view name, std::string_view what, Dtype dtype) {
  if (!is_floating(dtype)) fail(name, what, " must be real and floating, not ", dtype, ".");
}

void require_narrow_float(std::string_view name, std::string_view what, Dtype dtype) {
  if (is_narrow_float(dtype)) return;
  require_floating(name, what, dtype);
  fail(name, what, " must be float32, float16 or bfloat16, not ", dtype, ".");
}

void require_integers(std::string_view name, std::string_view what, Dtype dtype) {
  if (!is_integer(dtype)) fail(name, what, " must be integers, not ", dtype, ".");
}

void require_count(const Inference& in, int count) {
  if (in.count() != count) {
    fail(in.name, "Needs ", count, " inputs with these parameters, not ", in.count(), ".");
  }
}

void require_dtype(const Inference& in, int first, int last, Dtype dtype) {
  for (int i = first; i < last; ++i) {
    if (in.dtype(i) != dtype) {
      fail(in.name, "Input ", i, " must be ", dtype, ", not ", in.dtype(i), ".");
    }
  }
}

void require_spec(const Inference& in, int input, const Shape& shape, Dtype dtype) {
  require_dtype(in, input, input + 1, dtype);
  if (in.shape(input) != shape) {
    fail(in.name, "Input ", input, " must have shape ", shape, ", not ", in.shape(input), ".");
  }
}

void require_float_rows(const Inference& in) {
  require_narrow_float(in.name, "The input", in.dtype(0));
  if (in.ndim(0) == 0) fail(in.name, "The input needs at least one axis.");
}

int require_axis(const Inference& in, int64_t axis) {
  if (axis < 0 || axis >= in.ndim(0)) {
    fail(in.name, "Shape ", in.shape(0), " has no axis ", axis, ".");
  }
  return static_cast<int>(axis);
}

void require_elements(const Inference& in) {
  if (product(in.shape(0)) == 0 && product(in.requested.shape) != 0) {
    fail(in.name, "An array of shape ", in.shape(0), " is empty.");
  }
}

}  // namespace brazen
