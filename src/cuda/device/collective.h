#pragma once

#include <cstdint>

namespace brazen::cuda {

/// Throws if a collective in a batch up to `finished` was cut short. Any later kernel may have read
/// its garbage, so it then throws for all later batches too.
void check_collectives(uint64_t finished);

}  // namespace brazen::cuda
