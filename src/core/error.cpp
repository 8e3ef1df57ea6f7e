#include "core/error.h"

#include <charconv>

namespace brazen {
namespace {

template <class List>
void append_tuple(std::string& text, const List& items) {
  text += '(';
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(items[i]);
  }
  text += items.size() == 1 ? ",)" : ")";
}

}  // namespace

void append_text(std::string& text, std::string_view value) { text += value; }

void append_text(std::string& text, double value) {
  char digits[32];  // The longest shortest form of a double has 24 characters.
  text.append(digits, std::to_chars(digits, digits + sizeof(digits), value).ptr);
}

void append_text(std::string& text, Dtype value) { text += name_of(value); }
void append_text(std::string& text, const Shape& value) { append_tuple(text, value); }
void append_text(std::string& text, const Axes& value) { append_tuple(text, value); }

}  // namespace brazen
