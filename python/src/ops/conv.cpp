#include "brazen/conv.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bind.h"

namespace brazen::python {
namespace {

array conv_with_any_padding(const array& input, const array& weight, const Shape& stride,
                            const std::variant<Shape, std::pair<Shape, Shape>>& padding,
                            const Shape& kernel_dilation, const Shape& input_dilation,
                            int64_t groups, bool flip) {
  const auto* ends = std::get_if<1>(&padding);
  return conv_general(
      input, weight, stride,
      ends != nullptr ? ConvPadding{ends->first, ends->second} : ConvPadding{std::get<0>(padding)},
      kernel_dilation, input_dilation, groups, flip);
}

void bind_conv(nb::module_& core) {
  const auto forward = [&](const char* name, auto* function, const char* doc) {
    def_op(core, name, function, doc, "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0,
           "dilation"_a = 1, "groups"_a = 1);
  };
  forward("conv1d", conv1d, "Slides an (O, K, C / groups) weight over an (N, L, C) input.");
  forward("conv2d", conv2d, "Slides an (O, KH, KW, C / groups) weight over an (N, H, W, C) input.");
  forward("conv3d", conv3d,
          "Slides an (O, KD, KH, KW, C / groups) weight over an (N, D, H, W, C) input.");

  const auto transposed = [&](const char* name, auto* function) {
    def_op(core, name, function,
           "Adds a copy of the weight for each input position, stride apart; padding crops.",
           "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
           "output_padding"_a = 0, "groups"_a = 1);
  };
  transposed("conv_transpose1d", conv_transpose1d);
  transposed("conv_transpose2d", conv_transpose2d);
  transposed("conv_transpose3d", conv_transpose3d);

  def_op(core, "conv_general", conv_with_any_padding,
         "A convolution on one to three axes; padding may be a pair (before, after) of sequences.",
         "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "kernel_dilation"_a = 1,
         "input_dilation"_a = 1, "groups"_a = 1, "flip"_a = false);
  def_op(core, "convolve", convolve,
         "The convolution of two vectors, in mode 'full', 'same' or 'valid'.", "a"_a, "v"_a,
         "mode"_a = "full");
}

const Bindings kConv(bind_conv);

}  // namespace
}  // namespace brazen::python
