#pragma once

// Each op's types, and how it behaves under the transforms.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ops/infer.h"

namespace brazen {

/// An op as it was applied. Rules build ordinary graphs from it, so transforms compose.
struct Call {
  const Op& op;
  const Params& params;
  std::span<const array> inputs;
  std::span<const array> outputs;

  const array& output() const { return outputs[0]; }
  /// The same op and parameters on other inputs, with this call's output as the request.
  array reapply(Inputs new_inputs) const;
};

/// One entry for each input or output. An empty entry is a zero.
using Derivatives = std::vector<OptionalArray>;
/// One flag for each input.
using InputMask = SmallVector<bool, 8>;

/// The inputs of a call under `vmap`. Those that are batched have one more axis, in front.
struct Batch {
  int64_t size;
  Inputs inputs;
  InputMask batched;

  /// An input with the batch axis, broadcast if it had none.
  array full(int index) const;
  /// An input with the batch axis, of length 1 if it had none, and then exactly `ndim` axes, padded
  /// in front with ones, so that inputs broadcast against each other as they did without it.
  array aligned(int index, int ndim) const;
  /// Whether this is the only batched input.
  bool only(int index) const;
};

inline constexpr int kVariadic = INT32_MAX;

/// Every rule but the first is optional; the comments say what stands in for one that is missing.
struct Rules {
  /// Gives the shape and dtype of each result, or throws an error that says why the op cannot take
  /// these parameters and inputs. It is a reference so that rules without it do not compile.
  Specs (&infer)(const Inference&);

  /// How many inputs the op may have.
  struct {
    int min = 1, max = min;
  } arity;

  /// Gives the cotangent of each wanted input, from one cotangent for each output. The caller sums
  /// each over axes that the input was broadcast along, and converts it to the input's dtype.
  /// Default: through `composite`, or else an error.
  Derivatives (*vjp)(const Call&, std::span<const array> cotangents,
                     const InputMask& wanted) = nullptr;

  /// Gives each output's tangent. The caller broadcasts and converts it to match the output.
  /// Default: from `linear_inputs`, through `composite`, or by transposing `vjp`.
  Derivatives (*jvp)(const Call&, const Derivatives& tangents) = nullptr;

  /// Gives each output with the batch axis in front.
  /// Default: through `composite`, or else one call for each batch entry.
  Arrays (*vmap)(const Call&, const Batch&) = nullptr;

  /// The same outputs, from simpler ops on `inputs`, which stand for `call.inputs`.
  Arrays (*composite)(const Call& call, const Arrays& inputs) = nullptr;

  /// Bit i is set if the op is linear in those inputs jointly, and the others (indices, say) have
  /// no derivative. Its jvp is then the op itself. Inputs past 63 follow bit 63.
  uint64_t linear_inputs = 0;

  /// The outputs are piecewise constant, so every derivative is zero.
  bool zero_derivative = false;

  /// The parameters or the requested shape were worked out from the inputs' lengths, as a slice's
  /// are. A shapeless `compile` then traces again for each shape.
  bool fixes_lengths = false;

  /// The parameters have a Payload, so no function file can hold the op.
  bool has_payload = false;
};

inline constexpr uint64_t kAllInputs = ~uint64_t{0};

/// Fills in an op's rules when the library loads. Every op needs one of these, to be known by name:
/// `const RegisterRules kScan(op::kScan, {.infer = scan_infer, .vjp = scan_vjp});`
class RegisterRules {
 public:
  RegisterRules(Op& op, const Rules& rules) noexcept;

  /// Null if there is no such op.
  static const Op* find(std::string_view name);

 private:
  const Op& op_;
  Rules rules_;
  const RegisterRules* next_;
};

/// The vmap of an op of one input that takes any leading axes as a batch.
Arrays leading_axes_vmap(const Call& call, const Batch& batch);

/// Sums `a` over the axes along which an array of shape `shape` would be broadcast to match it.
array sum_to_shape(const array& a, const Shape& shape);

}  // namespace brazen
