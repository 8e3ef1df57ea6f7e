#include "cpu/random.h"

#include "core/threefry.h"
#include "cpu/simd/vec.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

void threefry_run(uint32_t key0, uint32_t key1, uint32_t x, uint32_t y, int64_t count,
                  uint32_t* first, uint32_t* second) {
  U32 steps = as<U32>(lane_numbers());
  for (int64_t i = 0; i < count; i += kLanes, steps += kLanes) {
    U32 left = x + steps;
    U32 right = y + steps;
    threefry(key0, key1, left, right);
    if (i + kLanes <= count) {
      store(first + i, left);
      store(second + i, right);
    } else {
      for (int64_t lane = 0; lane < count - i; ++lane) {
        first[i + lane] = left[lane];
        second[i + lane] = right[lane];
      }
    }
  }
}

}  // namespace

const RandomKernels& random_kernels() {
  static constexpr RandomKernels kTable{threefry_run};
  return kTable;
}

}  // namespace brazen::cpu::BRAZEN_ISA
