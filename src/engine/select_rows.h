#pragma once

#include "brazen/array.h"

namespace brazen::engine {

/// `take(logits, rows, axis)` for pending logits of three axes, whose last ops are built again on
/// those rows alone. Whatever `kept` needs is computed for all rows anyway, and is not repeated.
array select_rows(const array& logits, const array& rows, int axis, const Arrays& kept);

}  // namespace brazen::engine
