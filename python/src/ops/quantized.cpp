#include "brazen/quantized.h"

#include "bind.h"

namespace brazen::python {
namespace {

nb::dict describe_format(std::string_view mode, std::optional<int> group_size,
                         std::optional<int> bits) {
  const QuantizationFormat format = quantization_format(mode, group_size, bits);
  nb::dict fields;
  fields["group_size"] = format.group_size;
  fields["bits"] = format.bits;
  fields["block_bytes"] = format.block_bytes;
  fields["has_biases"] = format.has_biases;
  fields["raw_blocks"] = format.raw_blocks;
  return fields;
}

void bind_quantized(nb::module_& core) {
  const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };
  const auto scales = optional("scales");
  const auto biases = optional("biases");
  const auto group_size = optional("group_size");
  const auto bits = optional("bits");
  const auto global_scale = optional("global_scale");
  const auto lhs_indices = optional("lhs_indices");
  const auto rhs_indices = optional("rhs_indices");
  const auto affine = "mode"_a = "affine";
  const auto nvfp4 = "mode"_a = "nvfp4";

  def_op(core, "quantize", quantize,
         "Pack the last axis of a weight. Gives the weight, its scales and, if affine, its biases.",
         "w"_a, group_size, bits, affine, nb::kw_only(), global_scale, optional("importance"));
  def_op(core, "dequantize", dequantize, "The values that a packed weight stands for.", "w"_a,
         scales, biases, group_size, bits, affine, global_scale, optional("dtype"));
  def_op(core, "quantized_embedding", quantized_embedding,
         "Decode some rows of a packed matrix. An index outside it gives a row of zeros.",
         "indices"_a, "w"_a, scales, biases, group_size, bits, affine, optional("dtype"));
  def_op(core, "quantized_matmul", quantized_matmul,
         "Multiply by a packed matrix, or by default its transpose.", "x"_a, "w"_a, scales, biases,
         "transpose"_a = true, group_size, bits, affine);
  def_op(core, "gather_qmm", gather_qmm,
         "quantized_matmul of the matrices that indices pick from the flattened leading axes.",
         "x"_a, "w"_a, scales, biases, lhs_indices, rhs_indices, "transpose"_a = true, group_size,
         bits, affine, global_scale, nb::kw_only(), "sorted_indices"_a = false);
  def_op(core, "qqmm", qqmm, "Multiply x by the transpose of w, with both rounded to a float mode.",
         "x"_a, "w"_a, scales, group_size, bits, nvfp4, optional("global_scale_x"),
         optional("global_scale_w"));
  def_op(core, "gather_qqmm", gather_qqmm,
         "qqmm of the matrices that indices pick from the flattened leading axes.", "x"_a, "w"_a,
         scales, lhs_indices, rhs_indices, group_size, bits, nvfp4, optional("global_scale_x"),
         optional("global_scale_w"), nb::kw_only(), "sorted_indices"_a = false);

  core.def("quantization_format", describe_format, "mode"_a, group_size, bits,
           "A mode's group_size, bits, block_bytes, has_biases and raw_blocks, as a dict.");
  core.def("int8_activations", int8_activations,
           "Whether quantized products may round 16-bit activations to int8.");
  core.def(
      "set_int8_activations", set_int8_activations, "enabled"_a,
      "Allow or forbid int8 activations in products built from now on. Gives the old setting.");
}

const Bindings kQuantized(bind_quantized);

}  // namespace
}  // namespace brazen::python
