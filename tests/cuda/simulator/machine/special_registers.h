#pragma once

#include "ptx/kernel.h"

namespace simulator {

/// How to compute a register such as %tid.x, or null if there is none of that name.
decltype(SpecialRegister::value) special_register(std::string_view name);

}  // namespace simulator
