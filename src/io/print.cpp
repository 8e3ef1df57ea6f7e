#include "brazen/print.h"

#include <atomic>
#include <charconv>
#include <ostream>

#include "core/error.h"

namespace brazen {
namespace {

/// A longer axis shows this many items at each end.
constexpr int64_t kEdgeItems = 3;
/// The smallest double, 2^-1074, is exact at this many digits after the point.
constexpr int kMaxPrecision = 1074;
/// A sign, the 309 digits of the largest double, and a point.
constexpr int kMaxWholeChars = 311;
constexpr int kSignificantDigits = 6;
constexpr std::string_view kOpening = "array(";

std::atomic<int> current_precision{PrintOptions{}.precision};

class Printer {
 public:
  explicit Printer(const array& a) : array_(a), precision_(current_precision.load()) {}

  std::string print() && {
    text_ = kOpening;
    append_axis(array_.data<std::byte>(), 0);
    return cat(text_, ", dtype=", name_of(array_.dtype()), ")");
  }

 private:
  void append_axis(const std::byte* first, int axis) {
    if (axis == array_.ndim()) {
      visit_dtype(array_.dtype(), [&]<class T>() { append(*reinterpret_cast<const T*>(first)); });
      return;
    }
    const int64_t length = array_.shape(axis);
    const int64_t step = array_.strides()[axis] * array_.itemsize();
    const std::string separator =
        axis + 1 == array_.ndim() ? ", " : ",\n" + std::string(kOpening.size() + axis + 1, ' ');
    text_ += '[';
    for (int64_t i = 0; i < length; ++i) {
      if (i > 0) text_ += separator;
      if (i == kEdgeItems && length > 2 * kEdgeItems) {
        text_ += "..." + separator;
        i = length - kEdgeItems;
      }
      append_axis(first + i * step, axis + 1);
    }
    text_ += ']';
  }

  template <class T>
  void append(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      text_ += reinterpret_cast<const uint8_t&>(value) != 0 ? "True" : "False";
    } else if constexpr (std::is_integral_v<T>) {
      text_ += std::to_string(value);
    } else if constexpr (std::is_same_v<T, complex64_t>) {
      append_float(value.real());
      if (!(value.imag() < 0)) text_ += '+';
      append_float(value.imag());
      text_ += 'j';
    } else {
      append_float(convert<double>(value));
    }
  }

  void append_float(double value) {
    char digits[kMaxWholeChars + kMaxPrecision];
    const bool fixed = precision_ >= 0;
    const auto written =
        std::to_chars(digits, std::end(digits), value,
                      fixed ? std::chars_format::fixed : std::chars_format::general,
                      fixed ? precision_ : kSignificantDigits);
    text_.append(digits, written.ptr);
  }

  const array& array_;
  int precision_;
  std::string text_;
};

}  // namespace

PrintOptions get_printoptions() { return {current_precision.load()}; }

void set_printoptions(PrintOptions options) {
  if (options.precision > kMaxPrecision) {
    fail("set_printoptions", "The precision can be at most ", kMaxPrecision, ", not ",
         options.precision, ".");
  }
  current_precision.store(options.precision);
}

std::string to_string(const array& a) { return Printer(a).print(); }

std::string to_string(Device device) {
  return cat("Device(", device.type == DeviceType::cpu ? "cpu" : "gpu", ", ", device.index, ")");
}

std::string to_string(Stream stream) {
  return cat("Stream(", to_string(stream.device), ", ", stream.index, ")");
}

std::ostream& operator<<(std::ostream& out, const array& a) { return out << to_string(a); }
std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << name_of(dtype); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }
std::ostream& operator<<(std::ostream& out, Stream stream) { return out << to_string(stream); }

}  // namespace brazen
