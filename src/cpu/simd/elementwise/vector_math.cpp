// Loops over the functions of base/math.h.

#include "core/scalar/math.h"
#include "cpu/block.h"
#include "cpu/simd/base/math.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

using scalar::Function;

template <F32 (*kFunction)(F32)>
void unary_loop(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](auto at) BRAZEN_INLINE_LAMBDA {
    at.put(static_cast<float*>(out), kFunction(at.get(static_cast<const float*>(a))));
  });
}

template <F32 (*kFunction)(F32, F32)>
void binary_loop(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto* x = static_cast<const float*>(a);
  const auto* y = static_cast<const float*>(b);
  for_each_vector(count, [=](auto at) BRAZEN_INLINE_LAMBDA {
    // Spare lanes hold 2, which takes the quickest path through `power`.
    at.put(static_cast<float*>(out), kFunction(at.get(x, 2), at.get(y, 2)));
  });
}

BRAZEN_INLINE F32 product_or_zero(F32 a, F32 b) {
  const F32 product = a * b;
  return (product != product) & ((a == 0.0F) | (b == 0.0F)) ? F32{} : product;
}

/// Gates and derivatives are made of these products, so a run with no NaN takes just one test.
void multiply_no_nan_loop(void* out, const void* a, const void* b, const void* c, int64_t count) {
  constexpr int kRun = 4;
  const auto* x = static_cast<const float*>(a);
  const auto* y = static_cast<const float*>(b);
  auto* z = static_cast<float*>(out);
  int64_t i = 0;
  for (; i + kRun * kLanes <= count; i += kRun * kLanes) {
    F32 products[kRun];
    for (int j = 0; j < kRun; ++j) {
      products[j] = load<F32>(x + i + j * kLanes) * load<F32>(y + i + j * kLanes);
    }
    const F32 sum = (products[0] + products[1]) + (products[2] + products[3]);
    if (any(sum != sum)) [[unlikely]]
      break;
    for (int j = 0; j < kRun; ++j) store(z + i + j * kLanes, products[j]);
  }
  binary_loop<product_or_zero>(z + i, x + i, y + i, c, count - i);
}

BRAZEN_INLINE F32 floor_quotient(F32 a, F32 b) {
  // In doubles, a quotient of floats that is this small never rounds to a whole number.
  constexpr float kExactBelow = 0x1p21F;
  const auto floored = [](F64 x, F64 y) {
    const F64 quotient = x / y;
    const F64 nearest = (quotient + kRounder64) - kRounder64;
    return quotient == 0.0 ? quotient : nearest > quotient ? nearest - 1.0 : nearest;
  };
  const F32 result = in_doubles(floored, a, b);
  return except(result, ~((abs(result) < kExactBelow) & (abs(b) < kInfinity)),
                [&](int i) { return scalar::floor_quotient<float>(a[i], b[i]); });
}

}  // namespace

constinit const FunctionLoops vector_math_loops = [] {
  FunctionLoops loops;
  loops[Function::exp][float32] = unary_loop<exp>;
  loops[Function::expm1][float32] = unary_loop<expm1>;
  loops[Function::log][float32] = unary_loop<log>;
  loops[Function::log2][float32] = unary_loop<log2>;
  loops[Function::log10][float32] = unary_loop<log10>;
  loops[Function::log1p][float32] = unary_loop<log1p>;
  loops[Function::sigmoid][float32] = unary_loop<sigmoid>;
  loops[Function::erf][float32] = unary_loop<erf>;
  loops[Function::erfinv][float32] = unary_loop<erfinv>;
  loops[Function::sin][float32] = unary_loop<sin>;
  loops[Function::cos][float32] = unary_loop<cos>;
  loops[Function::tan][float32] = unary_loop<tan>;
  loops[Function::sinh][float32] = unary_loop<sinh>;
  loops[Function::cosh][float32] = unary_loop<cosh>;
  loops[Function::tanh][float32] = unary_loop<tanh>;
  loops[Function::power][float32] = binary_loop<power>;
  loops[Function::logaddexp][float32] = binary_loop<logaddexp>;
  loops[Function::quotient][float32] = binary_loop<floor_quotient>;
  loops[Function::multiply_no_nan][float32] = multiply_no_nan_loop;
  return loops;
}();

}  // namespace brazen::cpu::BRAZEN_ISA
