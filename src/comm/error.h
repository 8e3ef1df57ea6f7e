#pragma once

// core/error.h needs arrays, which this library does without.

#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace brazen::comm {

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_integral_v<Part>) {
    text += std::to_string(part);
  } else if constexpr (std::is_floating_point_v<Part>) {
    char digits[32];
    text.append(digits, std::snprintf(digits, sizeof digits, "%g", part));
  } else {
    text += part;
  }
}

/// Joins strings and numbers.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// Throws "[op] parts...".
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw Error(cat("[", op, "] ", parts...));
}

/// What ends a group. Its text is passed from rank to rank, so it names ranks and not "this" one.
/// Users see it as a std::runtime_error that also names their call.
struct Failure : std::runtime_error {
  template <class... Parts>
  explicit Failure(const std::string& first, const Parts&... rest)
      : std::runtime_error(cat(first, rest...)) {}
};

}  // namespace brazen::comm
