#pragma once

// Questions about the memory behind evaluated arrays.

#include "brazen/array.h"

namespace brazen {

/// Evaluates, and tells whether someone else owns the memory, so that it must not be written.
bool is_borrowed(const array& a);

/// The bytes of the memory blocks that the arrays keep alive, each block counted once. The arrays
/// must have been evaluated.
int64_t get_array_buffer_size(const Arrays& arrays);

}  // namespace brazen
