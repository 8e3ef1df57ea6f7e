#include "ptx/tokens.h"

#include <cctype>
#include <cstdlib>

namespace simulator {
namespace {

bool in_word(char c) { return std::isalnum(u8(c)) || c == '_' || c == '$' || c == '%'; }

// An opcode is one token with all its modifiers, but ".reg.b32" is two directives.
size_t word_length(std::string_view rest) {
  size_t length = 1;
  while (length < rest.size()) {
    if (in_word(rest[length]) || (rest[length] == '.' && rest[0] != '.')) {
      ++length;
    } else if (rest.substr(length, 2) == "::") {
      length += 2;
    } else {
      break;
    }
  }
  return length;
}

size_t length_through(std::string_view rest, std::string_view end) {
  const size_t found = rest.find(end, 1);
  return found == rest.npos ? rest.size() : found + end.size();
}

u64 literal(Cursor& cursor, int float_bits) {
  const bool negative = cursor.take("-");
  if (!cursor.at_number()) cursor.complain("expected a number");
  const std::string token(cursor.next());
  const int prefix = token.size() > 2 && token[0] == '0' ? std::tolower(token[1]) : 0;
  if (prefix == 'f' || prefix == 'd') {
    const u64 sign = u64{negative} << (prefix == 'f' ? 31 : 63);
    return std::strtoull(token.data() + 2, nullptr, 16) ^ sign;
  }
  if (token.find('.') != token.npos) {
    const double value = std::strtod(token.data(), nullptr) * (negative ? -1 : 1);
    return float_bits == 32 ? std::bit_cast<u32>(float(value)) : std::bit_cast<u64>(value);
  }
  const u64 value = prefix == 'b' ? std::strtoull(token.data() + 2, nullptr, 2)
                                  : std::strtoull(token.data(), nullptr, 0);
  return negative ? -value : value;
}

}  // namespace

std::vector<std::string_view> tokenize(std::string_view source) {
  std::vector<std::string_view> tokens;
  while (!source.empty()) {
    size_t length = 1;
    if (source.starts_with("//")) {
      length = length_through(source, "\n");
    } else if (source.starts_with("/*")) {
      length = length_through(source, "*/");
    } else if (!std::isspace(u8(source[0]))) {
      if (source[0] == '"') length = length_through(source, "\"");
      if (in_word(source[0]) || source[0] == '.') length = word_length(source);
      tokens.push_back(source.substr(0, length));
    }
    source.remove_prefix(length);
  }
  tokens.push_back(source);
  return tokens;
}

std::string_view Cursor::next() {
  if (at->empty()) fault("the PTX ends too soon");
  return *at++;
}

bool Cursor::take(std::string_view token) {
  if (*at != token) return false;
  ++at;
  return true;
}

void Cursor::expect(std::string_view token) {
  if (!take(token)) complain("expected " + std::string(token));
}

void Cursor::complain(std::string_view problem) const {
  fault("%s at '%.40s'", std::string(problem).c_str(), at->begin());
}

void Cursor::skip_past(std::string_view token) {
  while (!take(token)) next();
}

void Cursor::skip_brackets(std::string_view open, std::string_view close) {
  expect(open);
  for (int depth = 1; depth > 0;) {
    const std::string_view token = next();
    depth += (token == open) - (token == close);
  }
}

void Cursor::skip_line() {
  const char* end = at[-1].data();
  while (*end && *end != '\n') ++end;
  while (at->data() < end) ++at;
}

bool Cursor::at_number() const {
  return !at->empty() && (std::isdigit(u8((*at)[0])) || *at == "-");
}

u64 Cursor::number(int float_bits) {
  u64 sum = 0;
  do {
    u64 product = literal(*this, float_bits);
    while (take("*")) product *= literal(*this, float_bits);
    sum += product;
  } while (take("+") || peek() == "-");
  return sum;
}

}  // namespace simulator
