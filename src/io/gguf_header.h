#pragma once

// What comes before a GGUF file's data: its metadata, and its list of tensors.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "brazen/io.h"
#include "io/gguf_types.h"
#include "io/source.h"

namespace brazen::io {

struct TensorInfo {
  std::string name;
  Shape shape;  ///< In values, and in our order of axes, which is the reverse of the file's.
  const TensorType* type;
  int64_t offset = 0;  ///< From the start of the file. Only a header that was read has it.

  int64_t blocks() const { return product(shape) / type->block_length; }
  int64_t bytes() const { return blocks() * type->block_bytes; }
};

struct GgufHeader {
  GgufMetadata metadata;
  std::vector<TensorInfo> tensors;
};

/// Every tensor that it gives has a supported type and lies inside the file.
GgufHeader read_gguf_header(const Source& source);

/// The value of a key, if it is one integer that is not negative.
std::optional<int64_t> whole_number(const GgufMetadata& metadata, const std::string& key);

/// The header of a file whose tensors follow in order. Both it and each of them are to be padded to
/// `alignment`.
struct EncodedHeader {
  std::string bytes;
  int64_t alignment;
};
EncodedHeader encode_gguf_header(const GgufMetadata& metadata,
                                 const std::vector<TensorInfo>& tensors);

}  // namespace brazen::io
