#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "brazen/array.h"

namespace brazen {

void append_text(std::string& text, std::string_view value);
void append_text(std::string& text, double value);
void append_text(std::string& text, Dtype value);
/// As Python prints a tuple: "(4, 2)", "(4,)".
void append_text(std::string& text, const Shape& value);
void append_text(std::string& text, const Axes& value);

template <class T>
  requires std::is_integral_v<T>
void append_text(std::string& text, T value) {
  text += std::to_string(value);
}

/// Joins strings, numbers, dtypes and shapes.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

/// Throws "[op] parts...". Python sees std::invalid_argument as ValueError, std::out_of_range as
/// IndexError, std::overflow_error as OverflowError and std::runtime_error as RuntimeError.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw Error(cat("[", op, "] ", parts...));
}

}  // namespace brazen
