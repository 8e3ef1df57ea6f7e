#pragma once

// Arrays that stay in their files, as a model's weights do. See docs/files.md.

#include <cstdint>

namespace brazen {

/// While this lives, the files that this thread loads are mapped rather than read, unless
/// BRAZEN_MMAP is 0. That holds for each large array that the CPU evaluates and that needs no
/// conversion. Such an array `is_shared`, and its memory cannot be written.
///
/// Using one after its file has been changed in place or cut short ends the process.
class MappedFiles {
 public:
  MappedFiles();
  MappedFiles(const MappedFiles&) = delete;
  MappedFiles& operator=(const MappedFiles&) = delete;
  ~MappedFiles();

  /// Whether a file that this thread loads now is mapped.
  static bool is_on();
};

/// Bytes of the arrays that are mapped from files. They are also active memory, unless their
/// file is too large to stay in memory.
int64_t get_mapped_memory();

}  // namespace brazen
