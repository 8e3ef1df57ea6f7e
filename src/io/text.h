#pragma once

#include <string>
#include <string_view>

namespace brazen::io {

bool is_utf8(std::string_view text);

/// Text from a file or a user as it can stand in a message: in quotes, cut short if it is long, and
/// with control characters and bytes that are not UTF-8 escaped.
std::string quote(std::string_view text);

}  // namespace brazen::io
