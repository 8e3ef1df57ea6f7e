#pragma once

// An npy file starts with a magic string, a version, and a Python dict literal with its length.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/graph/op.h"
#include "io/source.h"

namespace brazen::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  Spec spec;
  bool column_major = false;
  bool big_endian = false;
  int64_t bytes = 0;  ///< Of the header itself. The elements follow.
};

/// Fills `destination` with the next bytes of an npy file, or throws.
using ReadNext = std::function<void(std::byte* destination, int64_t bytes)>;

/// `name` stands for the array in errors. An unsupported dtype is std::invalid_argument.
NpyHeader read_npy_header(const Source& source, std::string_view name, const ReadNext& read_next);

/// The header for row-major elements.
std::string encode_npy_header(const Shape& shape, Dtype dtype);

}  // namespace brazen::io
