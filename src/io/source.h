#pragma once

// Reading a file that may be damaged or hostile.

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "brazen/io.h"
#include "core/error.h"
#include "core/memory/file_mapping.h"
#include "io/descriptor.h"

namespace brazen::io {

/// The bytes of an input file. Every read is checked against its size, and fails if the file has
/// changed since it was opened. Reading maps nothing, so a file that shrinks cannot end the
/// process.
class Source : public std::enable_shared_from_this<Source> {
 public:
  /// `op` names the caller in errors. Throws std::system_error if a path cannot be opened.
  Source(std::string_view op, const InputFile& file);

  int64_t size() const { return size_; }
  /// Whether it may be read later and from any thread. A Reader may not.
  bool is_lasting() const { return reader_ == nullptr; }

  /// Fails, saying that the file is cut short, unless the range lies inside it.
  void require(uint64_t offset, uint64_t bytes, std::string_view what) const;
  void read(int64_t offset, int64_t bytes, void* destination) const;
  /// Checks the range before it allocates.
  std::string read_string(uint64_t offset, uint64_t bytes, std::string_view what) const;

  /// Null unless the file was opened under `MappedFiles`, and the system can map it. It is for the
  /// thread that has the CPU's eval lock.
  std::shared_ptr<FileMapping> mapping() const;

  /// Fails unless the file starts with `magic`, or with as much of it as a shorter file can hold.
  void require_magic(std::string_view magic, std::string_view format) const;
  /// A sentence that says what a file that is not in `format` seems to be instead.
  std::string describe_mismatch(std::string_view format) const;

  /// Throws "[op] Cannot read 'path'. parts...".
  template <class Error = std::runtime_error, class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail<Error>(op_, "Cannot read ", is_lasting() ? quote(path_) : "the file object", ". ",
                parts...);
  }

 private:
  void open();
  bool has_changed() const;
  [[noreturn]] void reject_as_changed() const;
  void read_from_descriptor(int64_t offset, int64_t bytes, void* destination) const;

  std::string op_;
  std::string path_;
  Reader* reader_;
  Descriptor descriptor_;
  std::string snapshot_;  ///< All of a small file, which then needs no descriptor.
  int64_t size_ = 0;
  timespec modified_{};
  std::string mapped_name_;  ///< Empty unless the file is to be mapped.
  mutable std::weak_ptr<FileMapping> mapping_;
};

using SharedSource = std::shared_ptr<const Source>;

/// For the formats where a path that cannot be opened is std::invalid_argument.
SharedSource open_or_invalid_argument(std::string_view op, const InputFile& file);

/// Reads a source in order, through a buffer.
class Cursor {
 public:
  /// `what` names the part being read, such as "the header", and must outlive the cursor.
  Cursor(const Source& source, std::string_view what, int64_t offset = 0)
      : source_(source), what_(what), position_(offset) {}

  int64_t position() const { return position_; }
  /// Fails unless `count` more items of `item_bytes` each fit in the file.
  void require(uint64_t count, uint64_t item_bytes = 1) const;

  void read(void* destination, int64_t bytes);
  std::string read_string(uint64_t bytes);
  template <class T>
    requires std::is_trivially_copyable_v<T>
  T read() {
    T value;
    read(&value, sizeof(T));
    return value;
  }

 private:
  const Source& source_;
  std::string_view what_;
  int64_t position_;
  std::string buffer_;
  size_t taken_ = 0;  ///< The part of the buffer that lies before `position_`.
};

/// Where a named thing lies in a file.
struct Extent {
  int64_t offset;
  int64_t bytes;
  std::string_view name;
};

/// Fails if any two share bytes, which would let a small file claim any amount of memory.
void require_disjoint(const Source& source, std::vector<Extent> extents);

}  // namespace brazen::io
