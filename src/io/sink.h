#pragma once

// Writing a file so that a failure loses nothing.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>

#include "brazen/io.h"
#include "core/tensor.h"
#include "io/descriptor.h"

namespace brazen::io {

/// Takes the bytes of an output file. For a path they go to a temporary file beside it, which
/// `commit` renames into place. Where the file system allows, it has no name until then, so that
/// even a killed process leaves nothing; elsewhere the destructor removes it. A symbolic link is
/// followed, a replaced file's permissions are kept, and a pipe or a device is written directly.
///
/// The system's errors are thrown as std::system_error.
class Sink {
 public:
  /// `op` names the caller in errors. A path gets `extension` unless it ends with it.
  Sink(std::string_view op, const OutputFile& file, std::string_view extension = {});
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink();

  /// Bytes written so far.
  int64_t position() const { return position_; }

  void write(const void* data, int64_t bytes);
  void write(std::string_view text) { write(text.data(), std::ssize(text)); }
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void write_value(const T& value) {
    write(&value, sizeof(T));
  }
  /// Evaluates an array, and writes its elements in row-major order.
  void write_elements(const array& a);
  /// Writes zeros up to the next multiple of `alignment`.
  void pad_to(int64_t alignment);

  /// Ends the file. When it returns, a regular file is on the disk.
  void commit();

 private:
  void open();
  void flush();
  void write_through(const void* data, int64_t bytes);
  /// Makes a system call that may block, while the host's other threads and signal handlers run.
  int64_t wait_for(const std::function<int64_t()>& call) const;

  std::string op_;
  std::string path_;
  Writer* writer_;
  Descriptor descriptor_;
  std::string target_;     ///< The path after symbolic links. Empty if written directly.
  std::string temporary_;  ///< Empty unless there is a file to remove.
  std::string buffer_;
  int64_t position_ = 0;
};

/// Adds the bytes of a number or a record to a header that is being put together.
template <class T>
  requires std::is_trivially_copyable_v<T>
void append_value(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

/// Evaluates an array, and gives its elements in row-major host memory that lives at least as long
/// as both the array and the result.
Tensor row_major_elements(const array& a);

}  // namespace brazen::io
