#pragma once

// GGUF's tensor types, and how their blocks become arrays.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/tensor.h"

namespace brazen::io {

/// Converts one block of a file, the `index`th of its tensor, into row-major arrays.
using UnpackBlock = void (*)(const std::byte* block, int64_t index, std::span<const Tensor> arrays);

/// A row of a tensor is a whole number of blocks. A plain type's block is one element.
struct TensorType {
  uint32_t id;
  std::string_view name;
  int64_t block_length;
  int64_t block_bytes;
  std::optional<Dtype> dtype;        ///< Of a plain type.
  UnpackBlock to_float16 = nullptr;  ///< Of a block type.
  /// If one of the modes with separate scales holds the type without loss: into its weight, its
  /// scales and, if it is affine, its biases.
  UnpackBlock to_mode = nullptr;
  int64_t code_bytes = 0;  ///< What a block then takes in the weight.
  /// The reverse of `to_mode`, for a type that is packed only as that mode, with uint8 scales.
  void (*from_mode)(const std::byte* codes, const std::byte* scales, std::byte* block) = nullptr;

  /// The scales in a block of such a type.
  int64_t scale_bytes() const { return block_bytes - code_bytes; }
};

/// These give null if the type is not supported.
const TensorType* tensor_type_with_id(uint32_t id);
const TensorType* tensor_type_named(std::string_view name);
const TensorType* tensor_type_of(Dtype dtype);

/// "15 (Q8_K)" for a type that GGUF has and we do not, and otherwise just the number.
std::string describe_unsupported_type(uint32_t id);

}  // namespace brazen::io
