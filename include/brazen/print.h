#pragma once

#include <iosfwd>
#include <string>

#include "brazen/array.h"

namespace brazen {

struct PrintOptions {
  /// Digits after the point. A negative number means six significant digits.
  int precision = -1;
};

PrintOptions get_printoptions();
/// Applies to every thread.
void set_printoptions(PrintOptions options);

/// Evaluates, and gives text such as "array([1, 2], dtype=int32)". Long axes show only their ends.
std::string to_string(const array& a);
std::string to_string(Device device);
std::string to_string(Stream stream);

std::ostream& operator<<(std::ostream& out, const array& a);
std::ostream& operator<<(std::ostream& out, Dtype dtype);
std::ostream& operator<<(std::ostream& out, Device device);
std::ostream& operator<<(std::ostream& out, Stream stream);

}  // namespace brazen
