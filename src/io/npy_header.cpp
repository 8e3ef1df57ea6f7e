#include "io/npy_header.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "io/load.h"
#include "io/sink.h"

namespace brazen::io {
namespace {

constexpr uint32_t kMaxTextBytes = UINT16_MAX;  // Only a structured dtype needs more.
constexpr int64_t kAlignment = 64;

/// By dtype number. NumPy has no bfloat16, and MLX and ml_dtypes both store it as two raw bytes.
constexpr std::string_view kTypeCodes[kDtypeCount] = {
    "b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "V2", "c8",
};

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, with keys in any order.
class LiteralParser {
 public:
  LiteralParser(const Source& source, std::string_view name, std::string_view text)
      : source_(source), name_(name), rest_(text) {}

  NpyHeader parse() {
    std::optional<std::string_view> type;
    std::optional<bool> column_major;
    std::optional<Shape> shape;
    read_items("{", "}", [&] {
      const std::string_view key = read_string();
      expect(":");
      if (key == "descr" && !type) {
        if (accept("[")) refuse_type("a structured dtype");
        type = read_string();
      } else if (key == "fortran_order" && !column_major) {
        column_major = accept("True");
        if (!*column_major) expect("False");
      } else if (key == "shape" && !shape) {
        shape = read_shape();
      } else {
        reject(cat("an unknown or repeated key ", quote(key)));
      }
    });
    skip_space();
    if (!rest_.empty()) reject(cat("a stray ", quote(rest_.substr(0, 20))));
    if (!type || !column_major || !shape) reject("not all of descr, fortran_order and shape");
    return {{*shape, dtype_of_code(*type)}, *column_major, type->starts_with('>')};
  }

 private:
  [[noreturn]] void reject(std::string_view fault) const {
    source_.reject("The npy header of ", quote(name_), " has ", fault, ".");
  }

  [[noreturn]] void refuse_type(std::string_view type) const {
    source_.reject<std::invalid_argument>(quote(name_), " has ", type, ", which is unsupported.");
  }

  [[noreturn]] void reject_instead_of(std::string_view wanted) const {
    reject(cat(quote(rest_.substr(0, 20)), " where ", wanted, " should be"));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject_instead_of(quote(token));
  }

  /// Items between brackets. A comma may follow the last.
  void read_items(std::string_view open, std::string_view close,
                  const std::function<void()>& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view read_string() {
    skip_space();
    const bool opens = rest_.starts_with('\'') || rest_.starts_with('"');
    const size_t end = opens ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) reject_instead_of("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape read_shape() {
    SmallVector<uint64_t> lengths;
    read_items("(", ")", [&] {
      uint64_t length = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (error != std::errc()) reject_instead_of("a length");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote one after a long integer.
      lengths.push_back(length);
    });
    return checked_shape(source_, name_, lengths);
  }

  Dtype dtype_of_code(std::string_view type) const {
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code.starts_with('O')) refuse_type("pickled Python objects as its dtype");
    const auto* found = std::ranges::find(kTypeCodes, code);
    if (found == std::end(kTypeCodes)) refuse_type("the dtype " + quote(type));
    return static_cast<Dtype>(found - std::begin(kTypeCodes));
  }

  const Source& source_;
  std::string_view name_;
  std::string_view rest_;
};

}  // namespace

NpyHeader read_npy_header(const Source& source, std::string_view name, const ReadNext& read_next) {
  int64_t position = 0;
  const auto next = [&](int64_t bytes) {
    std::string text(bytes, '\0');
    read_next(reinterpret_cast<std::byte*>(text.data()), bytes);
    position += bytes;
    return text;
  };
  if (next(kNpyMagic.size()) != kNpyMagic) source.reject(quote(name), " is not an npy array.");
  const int version = static_cast<uint8_t>(next(2)[0]);
  if (version < 1 || version > 3) {
    source.reject(quote(name), " has npy version ", version, ", and only 1 to 3 are supported.");
  }
  uint32_t length = 0;
  next(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof(length));
  if (length > kMaxTextBytes) {
    source.reject("The npy header of ", quote(name), " claims ", length,
                  " bytes, and the limit is ", kMaxTextBytes, ".");
  }
  const std::string text = next(length);
  NpyHeader header = LiteralParser(source, name, text).parse();
  header.bytes = position;
  return header;
}

std::string encode_npy_header(const Shape& shape, Dtype dtype) {
  std::string text =
      cat("{'descr': '", size_of(dtype) == 1 ? "|" : "<", kTypeCodes[static_cast<int>(dtype)],
          "', 'fortran_order': False, 'shape': ", shape, ", }");
  std::string header(kNpyMagic);
  header += {1, 0};
  const int64_t before = std::ssize(header) + int64_t{sizeof(uint16_t)};
  text.resize(round_up(before + std::ssize(text) + 1, kAlignment) - before, ' ');
  text.back() = '\n';
  append_value<uint16_t>(header, text.size());
  return header + text;
}

}  // namespace brazen::io
