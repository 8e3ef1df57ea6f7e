#pragma once

// Weights that stay packed in a few bits each. docs/quantization.md describes the modes.
//
// Everywhere, `group_size` and `bits` default from `mode`. The GGUF modes keep their scales inside
// the weight, so they need no `scales`.

#include <optional>
#include <string_view>

#include "brazen/array.h"

namespace brazen {

/// How a mode stores each group of consecutive values in a row.
struct QuantizationFormat {
  int group_size;
  int bits;
  int block_bytes;  ///< Bytes of the weight array for each group.
  bool has_biases;
  bool raw_blocks;  ///< The weight is uint8 and holds its own scales, as in a GGUF file.
};

QuantizationFormat quantization_format(std::string_view mode,
                                       std::optional<int> group_size = std::nullopt,
                                       std::optional<int> bits = std::nullopt);

/// Packs the last axis of `w`. Gives the weight, its scales and, in affine mode, its biases. A GGUF
/// mode's scales are an empty array that carries only the row's width and the dtype of `w`.
/// In those modes `importance` weighs each column's squared error. It broadcasts to the shape of
/// `w` with a single row in each matrix.
Arrays quantize(const array& w, std::optional<int> group_size = std::nullopt,
                std::optional<int> bits = std::nullopt, std::string_view mode = "affine",
                const OptionalArray& global_scale = std::nullopt,
                const OptionalArray& importance = std::nullopt);

/// The values that a packed weight stands for.
array dequantize(const array& w, const OptionalArray& scales = std::nullopt,
                 const OptionalArray& biases = std::nullopt,
                 std::optional<int> group_size = std::nullopt,
                 std::optional<int> bits = std::nullopt, std::string_view mode = "affine",
                 const OptionalArray& global_scale = std::nullopt,
                 std::optional<Dtype> dtype = std::nullopt);

/// Decodes the rows of a packed matrix that `indices` name. A negative index counts from the end,
/// and one outside the matrix gives a row of zeros.
array quantized_embedding(const array& indices, const array& w,
                          const OptionalArray& scales = std::nullopt,
                          const OptionalArray& biases = std::nullopt,
                          std::optional<int> group_size = std::nullopt,
                          std::optional<int> bits = std::nullopt, std::string_view mode = "affine",
                          std::optional<Dtype> dtype = std::nullopt);

/// `x` times the packed matrix `w`, or by default its transpose. Leading axes broadcast.
array quantized_matmul(const array& x, const array& w, const OptionalArray& scales = std::nullopt,
                       const OptionalArray& biases = std::nullopt, bool transpose = true,
                       std::optional<int> group_size = std::nullopt,
                       std::optional<int> bits = std::nullopt, std::string_view mode = "affine");

/// `quantized_matmul` of the matrices that the indices pick from the flattened leading axes of `x`
/// and `w`. `sorted_indices` is a hint, and never changes the result.
array gather_qmm(const array& x, const array& w, const OptionalArray& scales = std::nullopt,
                 const OptionalArray& biases = std::nullopt,
                 const OptionalArray& lhs_indices = std::nullopt,
                 const OptionalArray& rhs_indices = std::nullopt, bool transpose = true,
                 std::optional<int> group_size = std::nullopt,
                 std::optional<int> bits = std::nullopt, std::string_view mode = "affine",
                 const OptionalArray& global_scale = std::nullopt, bool sorted_indices = false);

/// `x` times the transpose of `w`, with both rounded to a float mode. Without `scales`, `w` is
/// plain and is quantized on the way.
array qqmm(const array& x, const array& w, const OptionalArray& scales = std::nullopt,
           std::optional<int> group_size = std::nullopt, std::optional<int> bits = std::nullopt,
           std::string_view mode = "nvfp4", const OptionalArray& global_scale_x = std::nullopt,
           const OptionalArray& global_scale_w = std::nullopt);

/// `qqmm` of the matrices that the indices pick, as in `gather_qmm`.
array gather_qqmm(const array& x, const array& w, const OptionalArray& scales = std::nullopt,
                  const OptionalArray& lhs_indices = std::nullopt,
                  const OptionalArray& rhs_indices = std::nullopt,
                  std::optional<int> group_size = std::nullopt,
                  std::optional<int> bits = std::nullopt, std::string_view mode = "nvfp4",
                  const OptionalArray& global_scale_x = std::nullopt,
                  const OptionalArray& global_scale_w = std::nullopt, bool sorted_indices = false);

/// Whether the quantized products that are built from now on may round 16-bit activations to int8.
/// It is on unless BRAZEN_INT8_ACTIVATIONS is 0. The setter gives the previous value.
bool int8_activations();
bool set_int8_activations(bool enabled);

}  // namespace brazen
