#pragma once

#include <vector>

#include "base.h"

namespace simulator {

/// Words, numbers and punctuation, as views of `source`. The last token is empty.
std::vector<std::string_view> tokenize(std::string_view source);

/// A place in a list of tokens.
struct Cursor {
  const std::string_view* at = nullptr;

  std::string_view peek() const { return *at; }
  std::string_view next();
  /// Takes the next token if it is `token`.
  bool take(std::string_view token);
  void expect(std::string_view token);
  void skip_past(std::string_view token);
  /// Skips from an opening bracket to just after the one that closes it.
  void skip_brackets(std::string_view open, std::string_view close);
  /// Skips the rest of the line of the token just taken.
  void skip_line();
  bool at_number() const;
  /// Faults, and shows the text from here on.
  [[noreturn]] void complain(std::string_view problem) const;
  /// The bits of a literal, or of a sum of products of integers. A decimal fraction becomes a
  /// float of `float_bits` bits.
  u64 number(int float_bits = 64);
};

}  // namespace simulator
