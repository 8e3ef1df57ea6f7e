// Arithmetic on floats. The approximate functions are as exact as the host's.

#include <cmath>

#include "instructions/floats.h"
#include "instructions/lanewise.h"

namespace simulator {
namespace {

template <size_t>
using Bits = u64;

// The general way, for any kind and modifier.
Action through_doubles(Opcode& opcode, void (*f)(Values*), bool flush) {
  const Type type = opcode.type();
  const Clamp clamp(opcode);
  const auto flush_row = [flush, tiny = type.kind == Kind::f16 ? 0x1p-14 : 0x1p-126](Values& row) {
    if (!flush) return;
    for (double& x : row) x = std::fabs(x) < tiny ? x * 0 : x;
  };
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    Row result{};
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      Values rows[3];
      for (size_t i = 1; i < operands.size(); ++i) {
        rows[i - 1] = widen_row(type.kind, warp.row(operands[i]), shift);
        flush_row(rows[i - 1]);
      }
      f(rows);
      if (clamp.unit || clamp.relu) {
        for (double& x : rows[0]) x = clamp(x);
      }
      flush_row(rows[0]);
      narrow_row(type.kind, rows[0], shift, result);
    }
    warp.write(operands[0].reg, result, mask);
  };
}

// Replaces the first row with `F` of the rows, computed as `T`.
template <class F, class T, size_t... i>
void apply(Values* rows) {
  for (int lane = 0; lane < kLanes; ++lane) rows[0][lane] = F{}(T(rows[i][lane])...);
}

template <class F, size_t... i>
Action for_any_float(Opcode& opcode, std::index_sequence<i...>) {
  if (opcode.operands.size() != sizeof...(i) + 1) fault("it has the wrong number of operands");
  const Rounding rounding = take_rounding(opcode);
  const bool flush = opcode.has("ftz");
  opcode.ignore({"approx", "full"});
  if (opcode.type().kind != Kind::f32 || flush || opcode.has("sat")) {
    const auto f = opcode.type().kind == Kind::f32 ? apply<F, float, i...> : apply<F, double, i...>;
    return with_rounding(rounding, through_doubles(opcode, f, flush));
  }
  return with_rounding(rounding,
                       lanewise(opcode, [](Bits<i>... x) { return bits_of(F{}(as_f32(x)...)); }));
}

// Decodes the float forms of an instruction that computes `F`.
template <size_t operands, class F>
Decoder floating(F) {
  return [](Opcode& opcode) {
    return opcode.is_float() ? for_any_float<F>(opcode, std::make_index_sequence<operands>{})
                             : Action{};
  };
}

// Zeros are ordered by sign, and a NaN loses to a number.
constexpr auto least = [](auto a, auto b) {
  return a < b || b != b || (a == b && std::signbit(a)) ? a : b;
};
constexpr auto greatest = [](auto a, auto b) { return -least(-a, -b); };

template <class F>
Action extreme(Opcode& opcode) {
  if (!opcode.has("NaN")) return floating<2>(F{})(opcode);
  opcode.require_arch(80);
  return floating<2>([](auto a, auto b) { return a != a ? a : b != b ? b : F{}(a, b); })(opcode);
}

// The product of halves is exact. An inexact sum is made odd, so that it can be rounded again.
double fused_halves(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  const u64 toward_zero = bits_of(sum) - ((error < 0) != (sum < 0));
  return std::fabs(error) > 0 ? as_f64(toward_zero | 1) : sum;
}

Action fused(Opcode& opcode) {
  if (opcode.type().bits == 16) {
    return floating<3>([](double a, double b, double c) { return fused_halves(a, b, c); })(opcode);
  }
  return floating<3>([](auto a, auto b, auto c) { return std::fma(a, b, c); })(opcode);
}

Action divide(Opcode& opcode) {
  if (!opcode.has("approx")) return floating<2>([](auto a, auto b) { return a / b; })(opcode);
  // The reciprocal of a very large divisor is flushed to zero. That of a subnormal one would
  // overflow, but CUDA's fmodf counts on the quotient.
  return floating<2>([](auto a, auto b) {
    if (std::fabs(b) < 0x1p-126) return a / b;
    return a * (std::fabs(b) > 0x1p126 ? 0 / b : 1 / b);
  })(opcode);
}

Action change_sign(Opcode& opcode) {
  if (!opcode.is_float()) return {};
  const Type type = opcode.type();
  const bool flush = opcode.has("ftz") && type.kind == Kind::f32;
  const u64 signs = type.count == 2 ? 0x80008000 : u64{1} << (type.bits - 1);
  if (opcode.name == "copysign") {
    return lanewise(opcode, [=](u64 a, u64 b) { return (a & signs) | (b & ~signs); });
  }
  const u64 cleared = opcode.name == "abs" ? signs : 0;
  return lanewise(opcode, [=](u64 a) { return ((flush ? flushed(a) : a) ^ signs) & ~cleared; });
}

Action test_class(Opcode& opcode) {
  const Kind kind = opcode.type().kind;
  const int test =
      opcode.choice({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (test < 0) return {};
  return lanewise(opcode, [=](u64 a) -> u64 {
    const double x = std::fabs(widen(kind, a));
    const bool subnormal = x > 0 && x < (kind == Kind::f32 ? 0x1p-126 : 0x1p-1022);
    const bool answers[] = {
        std::isfinite(x), std::isinf(x), x == x, x != x, std::isfinite(x) && !subnormal, subnormal};
    return answers[test];
  });
}

const Decodes kDecoders[] = {{{"add"}, floating<2>([](auto a, auto b) { return a + b; })},
                             {{"sub"}, floating<2>([](auto a, auto b) { return a - b; })},
                             {{"mul"}, floating<2>([](auto a, auto b) { return a * b; })},
                             {{"fma", "mad"}, fused},
                             {{"div"}, divide},
                             {{"min"}, extreme<decltype(least)>},
                             {{"max"}, extreme<decltype(greatest)>},
                             {{"abs", "neg", "copysign"}, change_sign},
                             {{"testp"}, test_class},
                             {{"rcp"}, floating<1>([](auto a) { return 1 / a; })},
                             {{"sqrt"}, floating<1>([](auto a) { return std::sqrt(a); })},
                             {{"rsqrt"}, floating<1>([](auto a) { return 1 / std::sqrt(a); })},
                             {{"sin"}, floating<1>([](auto a) { return std::sin(a); })},
                             {{"cos"}, floating<1>([](auto a) { return std::cos(a); })},
                             {{"tanh"}, floating<1>([](auto a) { return std::tanh(a); })},
                             {{"ex2"}, floating<1>([](auto a) { return std::exp2(a); })},
                             {{"lg2"}, floating<1>([](auto a) { return std::log2(a); })}};

}  // namespace
}  // namespace simulator
