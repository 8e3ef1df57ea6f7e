#pragma once

// Arrays in files: npy, npz, safetensors and GGUF. docs/files.md gives the formats' limits.
//
// Loading from a path checks the file at once and reads each array when it is first evaluated.
// Saving to a path adds the format's extension if it is missing, and replaces an existing file only
// once the new one is whole.

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "brazen/array.h"

namespace brazen {

/// Bytes from somewhere other than a path. It is used only during the call that it is given to, on
/// the calling thread, so its arrays are not lazy.
class Reader {
 public:
  virtual ~Reader() = default;
  virtual int64_t size() = 0;
  /// Fills `destination` from a range that lies inside `size()`, or throws.
  virtual void read(int64_t offset, int64_t bytes, void* destination) = 0;
};

/// Takes a file's bytes in order, on the calling thread.
class Writer {
 public:
  virtual ~Writer() = default;
  /// Takes all of the bytes, or throws.
  virtual void write(const void* data, int64_t bytes) = 0;
};

/// A path, or else a Reader or Writer.
template <class Object>
struct PathOr {
  template <std::convertible_to<std::string> Path>
  PathOr(const Path& file) : path(file) {}
  PathOr(Object& target) : object(&target) {}

  std::string path;
  Object* object = nullptr;
};
using InputFile = PathOr<Reader>;
using OutputFile = PathOr<Writer>;

using NamedArrays = std::map<std::string, array>;
using NamedStrings = std::map<std::string, std::string>;

array load_npy(const InputFile& file);
void save(const OutputFile& file, const array& arr);

NamedArrays load_npz(const InputFile& file);
void savez(const OutputFile& file, const NamedArrays& arrays);
void savez_compressed(const OutputFile& file, const NamedArrays& arrays);

struct SafetensorsFile {
  NamedArrays arrays;
  NamedStrings metadata;
};

SafetensorsFile load_safetensors(const InputFile& file);
void save_safetensors(const OutputFile& file, const NamedArrays& arrays,
                      const NamedStrings& metadata = {});

/// A value in a GGUF file's metadata. An array has no axes or one. Strings are the file's bytes,
/// and need not be UTF-8. The last alternative is a list of lists.
struct GgufValue {
  std::variant<std::string, array, std::vector<std::string>, std::vector<GgufValue>> value;
};
using GgufMetadata = std::map<std::string, GgufValue>;

struct GgufFile {
  NamedArrays arrays;
  GgufMetadata metadata;
};

/// Reads a GGUF file, or all parts of a split one. Q4_0, Q4_1 and Q8_0 tensors become affine
/// `.weight`, `.scales` and `.biases`, and other block types float16. With `packed`, each stays as
/// uint8 rows of blocks instead, and MXFP4 becomes the `.weight` and `.scales` of mode "mxfp4".
GgufFile load_gguf(const InputFile& file, bool packed = false);

/// Each tensor's type as the file stores it: "f32", "q4_k" and so on.
NamedStrings gguf_tensor_types(const InputFile& file);

/// `types` names the block type of each array that is packed as `load_gguf` packs it.
void save_gguf(const OutputFile& file, const NamedArrays& arrays, const GgufMetadata& metadata = {},
               const NamedStrings& types = {});

}  // namespace brazen
