#pragma once

#include <string_view>

namespace brazen::cuda {

/// The driver is given code with no length, and reads wherever a cubin's or fat binary's tables
/// send it. This tells whether they stay inside. Text, such as PTX, always does.
bool holds_what_it_points_to(std::string_view code);

}  // namespace brazen::cuda
