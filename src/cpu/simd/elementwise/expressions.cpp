// A loop for each scalar expression and compute type. The compiler vectorises those that it can.

#include "core/scalar/math.h"
#include "cpu/block.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

using scalar::Function;

template <Function kFunction, class Row, class T>
void expression_loop(void* out, const void* a, const void* b, const void* c, int64_t count) {
  constexpr scalar::Signature kSignature = scalar::signature_of(kFunction);
  constexpr Dtype kResult = compute_dtype(kSignature.rule.result_for(dtype_of<T>));
  using Result = std::conditional_t<kResult == dtype_of<T>, T,
                                    std::conditional_t<kResult == float32, float, int32_t>>;
  using First = std::conditional_t<kFunction == Function::where, int32_t, T>;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const T second = kSignature.arity > 1 ? static_cast<const T*>(b)[i] : T{};
    const T third = kSignature.arity > 2 ? static_cast<const T*>(c)[i] : T{};
    static_cast<Result*>(out)[i] = Row::value(static_cast<const First*>(a)[i], second, third);
  }
}

constexpr bool computes_in(Function function, Dtype compute) {
  for (int number = 0; number < kDtypeCount; ++number) {
    const auto dtype = static_cast<Dtype>(number);
    if (scalar::signature_of(function).rule.takes.has(dtype) && compute_dtype(dtype) == compute) {
      return true;
    }
  }
  return false;
}

template <Function kFunction, class Row>
constexpr void add_loops(FunctionLoops& loops) {
  ComputeTypes::each([&]<class T>() {
    if constexpr (computes_in(kFunction, dtype_of<T>)) {
      loops[kFunction][dtype_of<T>] = expression_loop<kFunction, Row, T>;
    }
  });
}

}  // namespace

constinit const FunctionLoops expression_loops = [] {
  FunctionLoops loops;
#define BRAZEN_SCALAR(name, ...) add_loops<Function::name, scalar::row::name>(loops);
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR
  return loops;
}();

}  // namespace brazen::cpu::BRAZEN_ISA
