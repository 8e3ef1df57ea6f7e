#include "base.h"

#include <cstdarg>
#include <cstdio>

namespace simulator {
namespace {

std::string formatted(const char* format, va_list values) {
  char buffer[2048];
  std::vsnprintf(buffer, sizeof buffer, format, values);
  return buffer;
}

}  // namespace

void fault(const char* format, ...) {
  va_list values;
  va_start(values, format);
  std::string message = formatted(format, values);
  va_end(values);
  throw Fault{message};
}

std::string text(const char* format, ...) {
  va_list values;
  va_start(values, format);
  std::string result = formatted(format, values);
  va_end(values);
  return result;
}

}  // namespace simulator
