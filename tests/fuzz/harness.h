#pragma once

// What the fuzzers share. An array file must either be refused with a clear error, or load as
// arrays that survive being saved and loaded again.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "brazen/io.h"
#include "io/text.h"

namespace brazen::fuzz {

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Not true: %s\n", what);
  std::abort();
}

class MemoryFile : public Reader, public Writer {
 public:
  MemoryFile() = default;
  MemoryFile(const uint8_t* data, size_t size) : bytes_(data, data + size) {}

  int64_t size() override { return std::ssize(bytes_); }
  void read(int64_t offset, int64_t bytes, void* destination) override {
    require(offset >= 0 && bytes >= 0 && bytes <= size() - offset, "reads stay inside the file");
    bytes_.copy(static_cast<char*>(destination), bytes, offset);
  }
  void write(const void* data, int64_t bytes) override {
    bytes_.append(static_cast<const char*>(data), bytes);
  }

 private:
  std::string bytes_;
};

/// What `load` gives, or nothing if it refuses the file. An error of the standard library's or of
/// the allocator's means that a reader missed a check.
template <class Load>
auto unless_refused(const Load& load, std::string_view op = "[load")
    -> std::optional<decltype(load())> {
  try {
    return load();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    // Only a rank's own settings are quoted as they are.
    require(message.starts_with(op) && (op == "[init]" || io::is_utf8(message)), error.what());
    return std::nullopt;
  }
}

inline bool same(const array& a, const array& b) {
  if (a.dtype() == bool_) {
    const auto* bytes = a.data<uint8_t>();
    require(std::all_of(bytes, bytes + a.size(), [](uint8_t byte) { return byte <= 1; }),
            "a bool is 0 or 1");
  }
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::memcmp(a.data(), b.data(), a.nbytes()) == 0;
}

/// Whether two maps have equal keys, and values for which `same_value` holds.
template <class Map, class Same>
bool same_entries(const Map& a, const Map& b, const Same& same_value) {
  return std::ranges::equal(a, b, [&](const auto& left, const auto& right) {
    return left.first == right.first && same_value(left.second, right.second);
  });
}

}  // namespace brazen::fuzz
