#pragma once

#include <unistd.h>

#include <bit>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "io/text.h"

namespace brazen::io {

static_assert(std::endian::native == std::endian::little, "Files hold numbers as memory does.");

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  /// Closes what it holds and takes `number`. Gives false if closing reported an error.
  bool reset(int number = -1) {
    const int previous = std::exchange(number_, number);
    return previous < 0 || ::close(previous) == 0;
  }

 private:
  int number_ = -1;
};

/// Throws std::system_error, a runtime_error: "[op] Cannot open 'path': Permission denied".
[[noreturn]] inline void fail_system(std::string_view op, std::string_view action,
                                     std::string_view path, int code = errno) {
  throw std::system_error(code, std::generic_category(),
                          cat("[", op, "] Cannot ", action, " ", quote(path)));
}

/// The system would take such a path to end at the zero, and so use another file.
inline void check_path(std::string_view op, const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(op, "The path ", quote(path), " has a zero byte.");
}

}  // namespace brazen::io
