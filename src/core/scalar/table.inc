// The scalar functions that op::kElementwise applies. An includer defines BRAZEN_SCALAR, and uses
// the columns that it needs:
//
//   name      Rows are numbered in order, and exported functions store the numbers: only append.
//   arity     The operands are `a`, `b` and `c`.
//   rule      A TypeRule from function.h.
//   builder   PUBLIC rows get their builder, declared in brazen/elementwise.h, and their binding
//             from this table. Hand-written builders use the INTERNAL ones.
//   doc       The Python docstring of a PUBLIC row.
//   value     The result for scalars of type T, written with math.h.
//   partials  For each operand, `g` times the derivative, where `a`, `b`, the result `y` and `g`
//             are arrays. Of a complex expression, a real result keeps the real part. They use
//             `scaled` and `divided` for * and /, so that a masked or saturated term is zero, and
//             `wide` where a middle step could overflow float16.

// clang-format off
BRAZEN_SCALAR(astype, 1, kAny, INTERNAL, "", a, g)
BRAZEN_SCALAR(where, 3, kAny, INTERNAL, "", a ? b : c, kZero, only(a, g), only(logical_not(a), g))

BRAZEN_SCALAR(add, 2, kAny, PUBLIC, "a + b.", wrapping(a) + wrapping(b), g, g)
BRAZEN_SCALAR(subtract, 2, kAny, PUBLIC, "a - b.", wrapping(a) - wrapping(b), g, -g)
BRAZEN_SCALAR(multiply, 2, kAny, PUBLIC, "a * b.", times(a, b), scaled(g, b), scaled(g, a))
BRAZEN_SCALAR(divide, 2, kInexact, PUBLIC, "a / b, as floats.", a / b, divided(g, b),
              -scaled(divided(wide(g), b), y))
BRAZEN_SCALAR(quotient, 2, kReal, INTERNAL, "", floor_quotient(a, b), kZero)
BRAZEN_SCALAR(remainder, 2, kReal, PUBLIC, "a % b, which has the sign of b.",
              floor_remainder(a, b), g, -scaled(g, floor_divide(wide(a), b)))
BRAZEN_SCALAR(power, 2, kAny, PUBLIC, "a ** b. An integer result is rounded towards zero.",
              raised(a, b), scaled(scaled(wide(g), b), power(a, at_least_float32(b) - 1)),
              scaled(scaled(wide(g), y), log(a)))
BRAZEN_SCALAR(maximum, 2, kAny, PUBLIC, "The larger of a and b, or NaN if either is.",
              larger(a, b), only(a > b, g), only(a <= b, g))
BRAZEN_SCALAR(minimum, 2, kAny, PUBLIC, "The smaller of a and b, or NaN if either is.",
              smaller(a, b), only(a < b, g), only(a >= b, g))
BRAZEN_SCALAR(logaddexp, 2, kInexact, PUBLIC, "log(exp(a) + exp(b)), without overflow.",
              log_add_exp(a, b), scaled(g, logistic_of(a - b)), scaled(g, logistic_of(b - a)))
BRAZEN_SCALAR(arctan2, 2, kFloating, PUBLIC, "The angle of the point (b, a), in radians.",
              math::atan2(a, b), scaled(g, angle_slope(a, b)), -scaled(g, angle_slope(b, a)))

BRAZEN_SCALAR(negative, 1, kNumber, PUBLIC, "-a.", -wrapping(a), -g)
BRAZEN_SCALAR(abs, 1, kPart, PUBLIC, "The magnitude.", magnitude(a), scaled(g, conjugate(sign(a))))
BRAZEN_SCALAR(sign, 1, kAny, PUBLIC, "a / abs(a), or 0 for zero and NaN.", direction(a), kZero)
BRAZEN_SCALAR(square, 1, kAny, PUBLIC, "a * a.", times(a, a), scaled(g, a * 2))
BRAZEN_SCALAR(floor, 1, kReal, PUBLIC, "Rounds down.", round_down(a), kZero)
BRAZEN_SCALAR(ceil, 1, kReal, PUBLIC, "Rounds up.", round_up(a), kZero)
BRAZEN_SCALAR(trunc, 1, kReal, PUBLIC, "Rounds towards zero.", round_inwards(a), kZero)
BRAZEN_SCALAR(round_even, 1, kInexact, INTERNAL, "", round_to_even(a), kZero)
BRAZEN_SCALAR(imag, 1, kPart, PUBLIC, "The imaginary part.", imaginary_part(a),
              a.dtype() == complex64 ? OptionalArray(g * complex64_t(0, -1)) : kZero)
BRAZEN_SCALAR(conjugate, 1, kComplex, INTERNAL, "", math::conj(a), conjugate(g))

BRAZEN_SCALAR(sqrt, 1, kInexact, PUBLIC, "The square root.", math::sqrt(a),
              divided(g * 0.5, y))
BRAZEN_SCALAR(rsqrt, 1, kInexact, PUBLIC, "1 / sqrt(a).", T(1) / math::sqrt(a),
              divided(scaled(wide(g) * -0.5, y), a))
BRAZEN_SCALAR(exp, 1, kInexact, PUBLIC, "e ** a.", math::exp(a), scaled(g, y))
BRAZEN_SCALAR(expm1, 1, kFloating, PUBLIC, "exp(a) - 1, accurate near zero.", math::expm1(a),
              scaled(g, exp(a)))
BRAZEN_SCALAR(log, 1, kInexact, PUBLIC, "The natural logarithm.", math::log(a), divided(g, a))
BRAZEN_SCALAR(log2, 1, kInexact, PUBLIC, "The logarithm to base 2.", log_base_2(a),
              divided(g, a) * std::numbers::log2e)
BRAZEN_SCALAR(log10, 1, kInexact, PUBLIC, "The logarithm to base 10.", math::log10(a),
              divided(wide(g) * std::numbers::log10e, a))
BRAZEN_SCALAR(log1p, 1, kInexact, PUBLIC, "log(1 + a), accurate near zero.", log_one_plus(a),
              divided(g, a + 1))
BRAZEN_SCALAR(sigmoid, 1, kFloating, PUBLIC, "1 / (1 + exp(-a)).", logistic(a),
              scaled(g, y * (1 - y)))
BRAZEN_SCALAR(erf, 1, kFloating, PUBLIC, "The error function.", math::erf(a),
              scaled(g, exp(-square(a)) * (2 * std::numbers::inv_sqrtpi)))
BRAZEN_SCALAR(erfinv, 1, kFloating, PUBLIC, "The inverse of the error function.", inverse_erf(a),
              scaled(g, exp(square(y)) * (0.5 / std::numbers::inv_sqrtpi)))

BRAZEN_SCALAR(sin, 1, kInexact, PUBLIC, "The sine.", math::sin(a), scaled(g, cos(a)))
BRAZEN_SCALAR(cos, 1, kInexact, PUBLIC, "The cosine.", math::cos(a), -scaled(g, sin(a)))
BRAZEN_SCALAR(tan, 1, kInexact, PUBLIC, "The tangent.", math::tan(a),
              scaled(g, square(wide(y)) + 1))
BRAZEN_SCALAR(arcsin, 1, kInexact, PUBLIC, "The inverse sine.", math::asin(a),
              scaled(g, rsqrt((1 - a) * (a + 1))))
BRAZEN_SCALAR(arccos, 1, kInexact, PUBLIC, "The inverse cosine.", math::acos(a),
              -scaled(g, rsqrt((1 - a) * (a + 1))))
BRAZEN_SCALAR(arctan, 1, kInexact, PUBLIC, "The inverse tangent.", math::atan(a),
              divided(g, square(wide(a)) + 1))
BRAZEN_SCALAR(sinh, 1, kInexact, PUBLIC, "The hyperbolic sine.", math::sinh(a),
              scaled(g, cosh(a)))
BRAZEN_SCALAR(cosh, 1, kInexact, PUBLIC, "The hyperbolic cosine.", math::cosh(a),
              scaled(g, sinh(a)))
BRAZEN_SCALAR(tanh, 1, kInexact, PUBLIC, "The hyperbolic tangent.", math::tanh(a),
              scaled(g, 1 - square(y)))
BRAZEN_SCALAR(arcsinh, 1, kInexact, PUBLIC, "The inverse hyperbolic sine.", math::asinh(a),
              scaled(g, arcsinh_slope(a)))
// Two roots, since the root of a * a - 1 has the wrong sign left of the imaginary axis.
BRAZEN_SCALAR(arccosh, 1, kInexact, PUBLIC, "The inverse hyperbolic cosine.", math::acosh(a),
              scaled(g, rsqrt(a - 1) * rsqrt(a + 1)))
BRAZEN_SCALAR(arctanh, 1, kInexact, PUBLIC, "The inverse hyperbolic tangent.", math::atanh(a),
              divided(g, (1 - a) * (a + 1)))

BRAZEN_SCALAR(equal, 2, kTest, PUBLIC, "a == b.", a == b, kZero)
BRAZEN_SCALAR(not_equal, 2, kTest, PUBLIC, "a != b.", a != b, kZero)
BRAZEN_SCALAR(less, 2, kTest, PUBLIC, "a < b.", precedes(a, b), kZero)
BRAZEN_SCALAR(less_equal, 2, kTest, PUBLIC, "a <= b.", precedes_or_equals(a, b), kZero)
BRAZEN_SCALAR(greater, 2, kTest, PUBLIC, "a > b.", precedes(b, a), kZero)
BRAZEN_SCALAR(greater_equal, 2, kTest, PUBLIC, "a >= b.", precedes_or_equals(b, a), kZero)
BRAZEN_SCALAR(isnan, 1, kTest, PUBLIC, "Whether a is NaN.", is_nan(a), kZero)
BRAZEN_SCALAR(isinf, 1, kTest, PUBLIC, "Whether a is infinite.", is_infinite(a), kZero)
BRAZEN_SCALAR(isfinite, 1, kTest, PUBLIC, "Whether a is neither infinite nor NaN.",
              !is_infinite(a) && !is_nan(a), kZero)

BRAZEN_SCALAR(logical_not, 1, kLogical, PUBLIC, "Whether a is zero.", a ^ 1, kZero)
BRAZEN_SCALAR(logical_and, 2, kLogical, PUBLIC, "Whether both are not zero.", a & b, kZero)
BRAZEN_SCALAR(logical_or, 2, kLogical, PUBLIC, "Whether either is not zero.", a | b, kZero)
BRAZEN_SCALAR(logical_xor, 2, kLogical, PUBLIC, "Whether just one is not zero.", a ^ b, kZero)
BRAZEN_SCALAR(invert, 1, kBits, INTERNAL, "", ~a, kZero)
BRAZEN_SCALAR(bitwise_and, 2, kBits, PUBLIC, "a & b.", a & b, kZero)
BRAZEN_SCALAR(bitwise_or, 2, kBits, PUBLIC, "a | b.", a | b, kZero)
BRAZEN_SCALAR(bitwise_xor, 2, kBits, PUBLIC, "a ^ b.", a ^ b, kZero)
BRAZEN_SCALAR(left_shift, 2, kShift, PUBLIC, "a << b.", shifted_left(a, b), kZero)
BRAZEN_SCALAR(right_shift, 2, kShift, PUBLIC, "a >> b.", shifted_right(a, b), kZero)

BRAZEN_SCALAR(to_fp8, 1, kEncode, INTERNAL, "", encode_e4m3(a), kZero)
BRAZEN_SCALAR(from_fp8, 1, kDecode, INTERNAL, "", decode_e4m3(a), kZero)

BRAZEN_SCALAR(multiply_no_nan, 2, kAny, PUBLIC,
              "a * b, but 0 if either is 0, even where the other is infinite or NaN.",
              product_or_zero(a, b), scaled(g, b), scaled(g, a))
BRAZEN_SCALAR(divide_no_nan, 2, kInexact, INTERNAL, "", ratio_or_zero(a, b), divided(g, b),
              -scaled(divided(wide(g), b), y))
BRAZEN_SCALAR(unit, 1, kFloating, INTERNAL, "", unit_below(a), kZero)
// clang-format on
