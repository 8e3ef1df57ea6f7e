#include "cpu/random.h"

#include "core/threefry.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

void threefry_run(uint32_t key0, uint32_t key1, uint32_t x, uint32_t y, int64_t count,
                  uint32_t* first, uint32_t* second) {
  for_each_vector(count, [=](auto at) BRAZEN_INLINE_LAMBDA {
    const U32 steps = as<U32>(lane_numbers()) + static_cast<uint32_t>(at.at);
    U32 left = x + steps;
    U32 right = y + steps;
    threefry(key0, key1, left, right);
    std::memcpy(first + at.at, &left, at.count * sizeof(uint32_t));
    std::memcpy(second + at.at, &right, at.count * sizeof(uint32_t));
  });
}

}  // namespace

constinit const RandomKernels random_kernels{threefry_run};

}  // namespace brazen::cpu::BRAZEN_ISA
