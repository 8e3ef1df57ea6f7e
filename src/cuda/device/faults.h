#pragma once

// Errors that only a running kernel can find, such as an index out of range.

#include <cstdint>

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// A flag for one launch. If the kernel raises it, the first wait for that work calls `thrower`,
/// which is a plain function that throws. The kernel must still leave defined values.
Fault fault_flag(void (*thrower)());

/// Throws for the first flag that was raised in a batch up to `finished`.
void throw_faults(uint64_t finished);

}  // namespace brazen::cuda
