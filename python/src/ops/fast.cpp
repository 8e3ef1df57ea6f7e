#include "brazen/fast.h"

#include <nanobind/stl/variant.h>

#include <stdexcept>

#include "bind.h"

namespace brazen::python {
namespace {

array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           const array& offset, const OptionalArray& freqs) {
  return fast::rope(a, dims, traditional, base, scale, offset, freqs);
}

array attention(const array& q, const array& k, const array& v, float scale, int window_size,
                const std::variant<std::monostate, std::string, array>& mask,
                const OptionalArray& sinks, bool force_fused) {
  fast::AttentionMask chosen;
  if (const array* values = std::get_if<array>(&mask)) chosen = *values;
  if (const std::string* name = std::get_if<std::string>(&mask)) {
    if (*name != "causal") {
      throw std::invalid_argument(
          "[scaled_dot_product_attention] The mask must be 'causal' or an array, but is '" + *name +
          "'.");
    }
    chosen = fast::Causal{};
  }
  return fast::scaled_dot_product_attention(q, k, v, scale, window_size, chosen, sinks,
                                            force_fused);
}

using Setting = std::optional<Operand>;

array filter_logits(const array& logits, Setting top_k, Setting top_p, Setting min_p,
                    Setting min_keep) {
  // A number that has the op's dtype from the start reaches a GPU kernel as an argument.
  const auto as = [](Dtype dtype, Setting given) {
    return given ? OptionalArray(to_array(given->object, dtype)) : std::nullopt;
  };
  return fast::filter_logits(logits, as(int64, top_k), as(float32, top_p), as(float32, min_p),
                             as(int64, min_keep));
}

void bind_fast(nb::module_& core) {
  nb::module_ module = submodule(core, "fast");
  module.doc() = "The fused ops of transformers, and GPU kernels of your own.";
  def_op(module, "rms_norm", fast::rms_norm,
         "x / sqrt(mean(x^2) + eps) * weight, over the last axis.", "x"_a, "weight"_a.none(),
         "eps"_a);
  def_op(module, "layer_norm", fast::layer_norm,
         "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axis.", "x"_a,
         "weight"_a.none(), "bias"_a.none(), "eps"_a);
  def_op(module, "rope", rope,
         "Turns pairs of the first dims features by angles that grow with position.", "a"_a,
         "dims"_a, nb::kw_only(), "traditional"_a, "base"_a.none(), "scale"_a, "offset"_a,
         "freqs"_a = nb::none());
  def_op(module, "scaled_dot_product_attention", attention,
         "softmax(scale * q @ k.T + mask) @ v for grouped heads, without storing the scores.",
         "q"_a, "k"_a, "v"_a, nb::kw_only(), "scale"_a, "window_size"_a = -1, "mask"_a = nb::none(),
         "sinks"_a = nb::none(), "force_fused"_a = false);
  def_op(module, "write_pages", fast::write_pages,
         "Writes rows (tokens, heads, width) into a pool (pages, heads, page size, width), in "
         "place. A slot is page * page size + place, or negative to skip its token. Evaluation "
         "raises if anything else still holds the pool.",
         "pool"_a, "rows"_a, "slots"_a);
  def_op(module, "paged_attention", fast::paged_attention,
         "Causal attention of q (tokens, heads, width) on pools of keys and values: each a list of "
         "one pool, or of 8-bit codes, scales and biases. A row of sequences is (first token, "
         "token count, length, index of its first entry in pages).",
         "q"_a, "keys"_a, "values"_a, "sequences"_a, "pages"_a, nb::kw_only(), "scale"_a,
         "window_size"_a = -1, "softcap"_a = 0.0F, "sinks"_a = nb::none(), "value_width"_a = 0);
  def_op(
      module, "quantize_fp8", +[](const array& x) { return to_tuple(fast::quantize_fp8(x)); },
      "Gives E4M3 codes, and for each row the power of two that they are to be multiplied by.",
      "x"_a);
  def_op(module, "fp8_matmul", fast::fp8_matmul,
         "from_fp8(a) @ from_fp8(b).T, on FP8 tensor cores where there are any.", "a"_a, "b"_a,
         "dtype"_a = bfloat16);
  def_op(module, "cross_entropy", fast::cross_entropy,
         "logsumexp(logits) - logits[targets] over the last axis, as float32. A target of -100 "
         "gives 0.",
         "logits"_a, "targets"_a);
  def_op(module, "filter_logits", filter_logits,
         "Sets to -inf the logits that top-k, top-p or min-p sampling rules out, without a sort. "
         "Each setting may be an array with a value for each row.",
         "logits"_a, nb::kw_only(), "top_k"_a = nb::none(), "top_p"_a = nb::none(),
         "min_p"_a = nb::none(), "min_keep"_a = nb::none());
  def_positional_op(module, "gated_delta_update", fast::gated_delta_update,
                    "Runs the gated delta rule over time; gives the outputs and the last state.",
                    "q"_a, "k"_a, "v"_a, "gamma"_a, "beta"_a, "initial_state"_a = nb::none(),
                    "mask"_a = nb::none());
}

const Bindings kFast(bind_fast);

}  // namespace
}  // namespace brazen::python
