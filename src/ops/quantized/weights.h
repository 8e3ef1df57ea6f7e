#pragma once

// What the quantized builders and rules share: a packed array with its scales and biases.

#include <span>

#include "ops/rules.h"
#include "quant/format.h"

namespace brazen::quant {

/// The format that a caller's arguments name, or an error that lists the choices.
const Format& resolve_format(std::string_view op, std::string_view mode,
                             std::optional<int> group_size, std::optional<int> bits);

/// The format of one of the quantized ops, whose parameters all begin with it.
const Format& format_of(std::string_view op, const Params& params);

/// For rules: checks the weights that the inputs end with, from `first` on, and gives the shape of
/// their values.
Shape unpacked_shape(const Inference& in, int first);

/// For rules: fails unless the inputs from `first` on are global scales with no axes.
void require_global_scales(const Inference& in, int first);

/// Fails unless the format takes a global scale and this one is float32.
void check_global_scale(std::string_view op, const Format& format, Dtype dtype);
/// The same for a global scale that must have one element. Gives it with no axes.
array scalar_global_scale(std::string_view op, const Format& format, const array& global_scale);
/// What a global scale multiplies the decoded values by.
array global_factor(const array& global_scale);

/// The inputs that the ops of core/ops/quantized.h end with.
class Weights {
 public:
  /// Checks that a caller gave the arrays that the format has, and gives affine scales and biases
  /// one dtype. The rule of the op that takes them checks the rest.
  Weights(std::string_view op, const Format& format, const array& w, const OptionalArray& scales,
          const OptionalArray& biases);
  Weights(const Format& format, std::span<const array> parts)
      : format_(&format), parts_(parts.begin(), parts.end()) {}
  /// The weights of a call, which start at input `first`.
  Weights(const Call& call, int first);

  const Format& format() const { return *format_; }
  const Inputs& parts() const { return parts_; }
  const array& packed() const { return parts_[0]; }
  /// The dtype that the values decode to unless the caller picks one.
  Dtype dtype() const { return dtype_; }
  /// Kernels stop at float32, so such weights go through composites.
  bool has_float64_scales() const { return format_->has_biases() && parts_[1].dtype() == float64; }

  /// The shape of the values, for a builder or rule whose graph depends on it.
  Shape shape() const;

  /// `front`, and then the parts.
  Inputs after(Inputs front) const;

  template <class Function>
  Weights map(const Function& function) const {
    Weights result = *this;
    for (array& part : result.parts_) part = function(part);
    return result;
  }

  array decode(Dtype dtype) const;

  /// Every op is linear in affine scales and biases together. So this gives the weights to apply it
  /// to for their share of its tangent, if they have one.
  std::optional<Weights> tangent(const Derivatives& tangents) const;
  /// Whether a derivative is wanted for affine scales or biases.
  bool wants_cotangents(const InputMask& wanted) const;
  /// Sets the last two of `results` from a cotangent that has the shape of the values.
  void set_cotangents(const array& cotangent, Derivatives& results) const;

  /// Whether any part is batched, and the parts with the batch axis.
  bool is_batched(const Batch& batch) const;
  Weights batched(const Batch& batch) const;

 private:
  /// The affine codes as numbers, with an axis for the groups and one within them.
  array grouped_codes(Dtype dtype) const;

  const Format* format_;
  Inputs parts_;
  Dtype dtype_ = float32;
};

/// Splits the last axis into groups.
array in_groups(const array& values, const Format& format);

}  // namespace brazen::quant
