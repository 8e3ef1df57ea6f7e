#pragma once

// The table of quantized formats.

#include <cstdint>
#include <span>
#include <string_view>

#include "brazen/dtype.h"

namespace brazen::quant {

/// How a format's bytes are read. The formats of one mode share it.
enum class Encoding : uint8_t {
  affine,
  mxfp4,
  mxfp8,
  nvfp4,
#define BRAZEN_BLOCK_FORMAT(id, mode, ...) mode,
#include "quant/block_formats.inc"
};

/// What goes with the packed weights. Each array has one element for each group.
enum class Scales : uint8_t {
  in_blocks,  ///< Nothing: a row is whole blocks that hold their own scales (blocks.h).
  affine,     ///< Scales and biases, both float32, float16 or bfloat16.
  e8m0,       ///< uint8 scales that are powers of two.
  e4m3,       ///< uint8 scales that are 8-bit floats, and optionally one float32 global scale.
};

inline constexpr int kNoGgufType = -1;

/// One way to pack the last axis of an array.
struct Format {
  int id;  ///< Stored in op parameters and exported functions, so it never changes.
  std::string_view mode;
  Encoding encoding;
  int group_size;   ///< Values in a group or block. A row is a whole number of them.
  int bits;         ///< Bits in a code, not counting scales.
  int block_bytes;  ///< Bytes that one group takes in the packed array.
  Scales scales;
  int gguf_type = kNoGgufType;  ///< The GGUF tensor type whose rows are laid out just like this.
  /// Whether the stored codes stand for evenly spaced levels, and not for floats or a table's.
  bool has_uniform_levels = false;
  bool has_encoder = true;  ///< If not, weights in this format can only be loaded.

  constexpr bool has_scales() const { return scales != Scales::in_blocks; }
  constexpr bool has_biases() const { return scales == Scales::affine; }
  constexpr bool takes_global_scale() const { return scales == Scales::e4m3; }
  /// The dtype of the packed array.
  constexpr Dtype packed_dtype() const { return has_scales() ? uint32 : uint8; }
  /// Elements of the packed array in one group.
  constexpr int64_t block_length() const { return block_bytes / size_of(packed_dtype()); }
  /// The packed length of a row of `values` values.
  constexpr int64_t packed_length(int64_t values) const {
    return values / group_size * block_length();
  }
  /// The values in a packed row, whose length must be a multiple of `block_length()`.
  constexpr int64_t unpacked_length(int64_t packed) const {
    return packed / block_length() * group_size;
  }
};

/// Every format, in order of id.
std::span<const Format> formats();

/// Fails, naming `op`, if no format has this id.
const Format& format_with_id(std::string_view op, int64_t id);

/// Fails if weights cannot be quantized to this format. Only kernels ask, because a model's layers
/// are built by quantizing weights that loading then replaces.
void require_encoder(const Format& format);

/// These give null if there is no such format.
const Format* find_format(std::string_view mode, int64_t group_size, int64_t bits);
const Format* find_gguf_format(int64_t gguf_type);
/// The format that a mode means when no group size or bits are given.
const Format* default_format(std::string_view mode);

}  // namespace brazen::quant
