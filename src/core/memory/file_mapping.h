#pragma once

// Files whose pages serve as the memory of arrays.
//
// A mapping shows whatever is later written to its file, and no result may come from that. So files
// are looked at before and after arrays are read. One that changed while nothing was reading loses
// its pages, as if it had been cut short, which harms only a program that goes on to use it. A read
// of a lost page, or a change during reading, ends the process with a message that names the file.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/memory/buffer.h"

namespace brazen {

class FileMapping : public std::enable_shared_from_this<FileMapping> {
 public:
  struct File {
    int descriptor;
    int64_t bytes;
    std::string name;  ///< As it stands in a message.
    /// Whether its contents may differ from when it was opened. This also keeps it open.
    std::function<bool()> has_changed;
  };

  /// Null if the system will not map the file.
  static std::shared_ptr<FileMapping> create(File file);
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  /// Borrowed memory, which keeps the mapping alive.
  Buffer range(int64_t offset, int64_t bytes);
  /// Reads a range now rather than at its first use, unless the file is too large to stay in
  /// memory.
  void populate(int64_t offset, int64_t bytes) const;

 private:
  friend struct Mappings;

  explicit FileMapping(File file);
  bool map();
  void count(int64_t bytes) const;

  File file_;
  std::string last_words_;
  std::byte* reserved_ = nullptr;
  int64_t reserved_bytes_ = 0;
  std::byte* data_ = nullptr;
  bool fits_in_memory_ = false;
  bool is_revoked_ = false;
};

/// Whether the memory is a file's. It is borrowed, but nobody may write to it.
bool is_mapped(const Buffer& buffer);

/// Adds to the host's active memory, or takes from it.
void count_mapped_as_active(int64_t bytes);

/// Lives while arrays are read, as in an evaluation.
class ReadingScope {
 public:
  ReadingScope();
  ReadingScope(const ReadingScope&) = delete;
  ReadingScope& operator=(const ReadingScope&) = delete;
  ~ReadingScope();
};

/// For whoever is about to look at the value in `buffer`, which may be a file's, or the result of
/// an evaluation that is still running.
void check_before_reading(const Buffer& buffer);

}  // namespace brazen
