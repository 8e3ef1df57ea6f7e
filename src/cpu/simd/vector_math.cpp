// Loops over the functions of vector_math.h.

#include "cpu/block.h"
#include "cpu/simd/vec.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

using scalar::Function;

template <F32 (*kFunction)(F32)>
void unary_loop(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* x = static_cast<const float*>(a);
  auto* y = static_cast<float*>(out);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, kFunction(load<F32>(x + i)));
  if (i < count) narrow_first(y + i, count - i, kFunction(widen_first(x + i, count - i)));
}

constexpr FunctionLoops make_loops() {
  FunctionLoops loops;
  loops[Function::exp][float32] = unary_loop<exp>;
  return loops;
}

constexpr FunctionLoops kLoops = make_loops();

}  // namespace

const FunctionLoops& vector_math_loops() { return kLoops; }

}  // namespace brazen::cpu::BRAZEN_ISA
