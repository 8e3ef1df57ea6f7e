#pragma once

#include "ptx/kernel.h"

namespace simulator {

using Triple = std::array<u32, 3>;

struct Launch {
  const Kernel& kernel;
  Triple grid;
  Triple block;
  u32 dynamic_shared;
  std::vector<u8> parameters;

  u32 threads() const { return block[0] * block[1] * block[2]; }
};

/// Runs every block. A Fault names the thread and the line of PTX.
void run(Launch& launch);

}  // namespace simulator
