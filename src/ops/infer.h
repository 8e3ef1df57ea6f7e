#pragma once

// Type inference. An op's `infer` rule is the one place that says which parameters and inputs it
// takes, and what it gives. Builders, tapes and the reader of function files all go through it, so
// kernels and the other rules check nothing of that.

#include <span>
#include <string_view>

#include "core/graph/node.h"

namespace brazen {

/// A view of the shapes and dtypes of an op's inputs, which need not exist as arrays.
class InputSpecs {
 public:
  explicit InputSpecs(std::span<const array> arrays) : arrays_(arrays) {}
  explicit InputSpecs(std::span<const Spec* const> specs) : specs_(specs) {}

  int count() const { return static_cast<int>(arrays_.size() + specs_.size()); }
  /// It does not count as a read of a traced shape, since a replay runs the rule again.
  const Shape& shape(int input) const {
    return specs_.empty() ? free_shape(arrays_[input]) : specs_[input]->shape;
  }
  Dtype dtype(int input) const {
    return specs_.empty() ? arrays_[input].node()->value.dtype : specs_[input]->dtype;
  }
  int ndim(int input) const { return static_cast<int>(shape(input).size()); }
  Spec spec(int input) const { return {shape(input), dtype(input)}; }

 private:
  std::span<const array> arrays_;
  std::span<const Spec* const> specs_;
};

/// All that a rule is given. The number of inputs is within the op's arity; everything else may
/// come from a damaged file.
struct Inference : InputSpecs {
  /// For errors: the function that the user called, or else the op.
  std::string_view name;
  const Op& op;
  const Params& params;
  /// The first result, as the builder asks for it or a tape recorded it. A rule reads only what
  /// does not follow from the rest, such as a broadcast's shape or a view's dtype, and checks that.
  const Spec& requested;
};

/// An op's results: `{shape, dtype}`, or `{{shape, dtype}, ...}` for several.
struct Specs : SmallVector<Spec, 1> {
  using SmallVector::SmallVector;
  Specs(const Shape& shape, Dtype dtype) : SmallVector(1) {
    front().shape = shape;
    front().dtype = dtype;
  }
};

/// Checks the number of inputs, and runs the op's rule.
Specs infer(const Inference& in);

/// Makes the node of an op that has one result, on the current stream. Errors name `name`.
array apply_op(std::string_view name, const Op& op, Inputs&& inputs, Params&& params = {},
               const Spec& requested = {});

/// The same for an op that may have several results.
Arrays apply_tuple(std::string_view name, const Op& op, Inputs&& inputs, Params&& params = {},
                   const Spec& requested = {});

/// For a builder that gives float64 to a composite, since the op's kernels stop at float32: checks
/// the inputs as if they were float32, and gives the shape of the first result.
Shape check_as_float32(std::string_view name, const Op& op, std::span<const array> inputs,
                       const Params& params = {});

// What rules share. `what` starts the sentence of the error.

/// The rule of an op whose result has the shape and dtype of its first input.
Specs like_first_input(const Inference& in);

/// Whether kernels compute on this dtype in float32.
constexpr bool is_narrow_float(Dtype dtype) { return dtype == float32 || is_half(dtype); }

void require_floating(std::string_view name, std::string_view what, Dtype dtype);
void require_narrow_float(std::string_view name, std::string_view what, Dtype dtype);
void require_integers(std::string_view name, std::string_view what, Dtype dtype);

/// For an op whose parameters say how many inputs it has.
void require_count(const Inference& in, int count);
/// Fails unless inputs [first, last) have this dtype.
void require_dtype(const Inference& in, int first, int last, Dtype dtype);
void require_spec(const Inference& in, int input, const Shape& shape, Dtype dtype);
/// Fails unless the first input has a last axis and a narrow float dtype.
void require_float_rows(const Inference& in);
/// A parameter as an axis of the first input. Builders have made it non-negative.
int require_axis(const Inference& in, int64_t axis);

/// Fails unless a parameter is one of the enumerators [first, last].
template <class Enum>
void require_choice(const Inference& in, std::string_view what, Enum value, Enum first, Enum last) {
  if (value < first || value > last) {
    fail(in.name, what, " cannot be number ", static_cast<int64_t>(value), ".");
  }
}

/// Fails if the first input is empty, as MLX does for some reductions. But `vmap` may map them over
/// no entries, and then requests an empty result.
void require_elements(const Inference& in);

}  // namespace brazen
