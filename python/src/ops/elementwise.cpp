#include "brazen/elementwise.h"

#include "bind.h"
#include "brazen/indexing.h"

namespace brazen::python {

/// An operand that binds to anything but None, so that a list or a string is refused by `to_array`
/// with a ValueError, as it is by MLX and by the operators.
struct Element : Operand {};

}  // namespace brazen::python

template <>
struct nb::detail::type_caster<brazen::python::Element> {
  NB_TYPE_CASTER(brazen::python::Element, make_caster<brazen::python::Operand>::Name)

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return !source.is_none();
  }
};

namespace brazen::python {
namespace {

struct Unary {
  const char* name;
  array (*function)(const array&);
  const char* doc;
};
struct Binary {
  const char* name;
  array (*function)(const array&, const array&);
  const char* doc;
};

void define(nb::module_& core, const Unary& row) {
  core.def(
      row.name,
      [function = with_stream(row.function)](Element a, StreamArgument on) {
        return function(a, on);
      },
      "a"_a, nb::kw_only(), "stream"_a = nb::none(), row.doc);
}

template <class Wrapped>
void define_binary(nb::module_& core, const Binary& row, Wrapped function) {
  core.def(
      row.name, [function](Element a, Element b, StreamArgument on) { return function(a, b, on); },
      "a"_a, "b"_a, nb::kw_only(), "stream"_a = nb::none(), row.doc);
}

void define(nb::module_& core, const Binary& row) {
  // A logical op asks only whether a scalar is zero, which rounding to the other's dtype can
  // change.
  if (std::string_view(row.name).starts_with("logical_")) {
    define_binary(core, row, with_stream(row.function));
  } else {
    define_binary(core, row, with_weak_scalars(row.function));
  }
}

constexpr Unary kUnaryComposites[] = {
    {"positive", positive, "+a."},
    {"reciprocal", reciprocal, "1 / a."},
    {"real", real, "The real part."},
    {"conjugate", conjugate, "The complex conjugate."},
    {"conj", conjugate, "The complex conjugate."},
    {"degrees", degrees, "Converts radians to degrees."},
    {"radians", radians, "Converts degrees to radians."},
    {"isposinf", isposinf, "Whether a is positive infinity."},
    {"isneginf", isneginf, "Whether a is negative infinity."},
    {"bitwise_invert", bitwise_invert, "~a."},
};

constexpr Unary kMethods[] = {
    {"abs", abs, "The magnitude."},
    {"conj", conjugate, "The complex conjugate."},
    {"cos", cos, "The cosine."},
    {"exp", exp, "e to the power of each element."},
    {"log", log, "The natural logarithm."},
    {"log10", log10, "The logarithm to base 10."},
    {"log1p", log1p, "The logarithm of one plus each element."},
    {"log2", log2, "The logarithm to base 2."},
    {"reciprocal", reciprocal, "One over each element."},
    {"rsqrt", rsqrt, "One over the square root."},
    {"sin", sin, "The sine."},
    {"sqrt", sqrt, "The square root."},
    {"square", square, "The square."},
};

constexpr std::pair<const char*, const char*> kAliases[] = {
    {"acos", "arccos"},
    {"acosh", "arccosh"},
    {"asin", "arcsin"},
    {"asinh", "arcsinh"},
    {"atan", "arctan"},
    {"atan2", "arctan2"},
    {"atanh", "arctanh"},
    {"bitwise_left_shift", "left_shift"},
    {"bitwise_right_shift", "right_shift"},
    {"pow", "power"},
};

Arrays divmod_of(Element a, Element b) {
  const auto [left, right] = to_arrays(a.object, b.object);
  auto [quotient, rest] = divmod(left, right);
  return {std::move(quotient), std::move(rest)};
}

array clip_of(const array& a, std::optional<Operand> a_min, std::optional<Operand> a_max) {
  const auto bound = [&](const std::optional<Operand>& operand) -> OptionalArray {
    if (!operand) return std::nullopt;
    return to_array(operand->object, a.dtype());
  };
  return clip(a, bound(a_min), bound(a_max));
}

array where_of(Element condition, Element x, Element y) {
  const auto [chosen, otherwise] = to_arrays(x.object, y.object);
  return where(condition, chosen, otherwise);
}

array array_equal_of(Element a, Element b, bool equal_nan) {
  const auto [left, right] = to_arrays(a.object, b.object);
  return array_equal(left, right, equal_nan);
}

ArrayTuple where_true(const array& condition) { return to_tuple(nonzero(condition)); }

void bind_elementwise(nb::module_& core) {
#define BRAZEN_BIND_PUBLIC_1(name, doc) define(core, Unary{#name, name, doc});
#define BRAZEN_BIND_PUBLIC_2(name, doc) define(core, Binary{#name, name, doc});
#define BRAZEN_BIND_PUBLIC(name, arity, doc) BRAZEN_BIND_PUBLIC_##arity(name, doc)
#define BRAZEN_BIND_INTERNAL(name, arity, doc)
#define BRAZEN_SCALAR(name, arity, rule, builder, doc, ...) BRAZEN_BIND_##builder(name, arity, doc)
#include "../../../src/core/scalar/table.inc"
#undef BRAZEN_SCALAR
  for (const Unary& row : kUnaryComposites) define(core, row);
  define(core, Binary{"floor_divide", floor_divide, "a // b. Integer division by zero gives 0."});
  for (const auto& [alias, name] : kAliases) core.attr(alias) = core.attr(name);

  constexpr const char* kAstypeDoc = "Converts the elements to another dtype.";
  constexpr const char* kRoundDoc = "Rounds to a number of decimal places, ties to even.";
  def_op(core, "astype", astype, kAstypeDoc, "a"_a, "dtype"_a);
  def_op(core, "round", &brazen::round, kRoundDoc, "a"_a, "decimals"_a = 0);
  def_op(core, "to_fp8", to_fp8, "Encodes floats as E4M3 bytes, saturating at 448.", "x"_a);
  def_op(core, "from_fp8", from_fp8, "Decodes E4M3 bytes.", "x"_a, "dtype"_a = bfloat16);
  def_op(core, "divmod", divmod_of, "a // b and a % b.", "a"_a, "b"_a);
  def_op(core, "clip", clip_of, "Limits a to the bounds, either of which may be None.", "a"_a,
         "a_min"_a.none(), "a_max"_a.none());
  def_op(core, "where", where_of, "x where the condition is true, and otherwise y.", "condition"_a,
         "x"_a, "y"_a);
  def_op(core, "where", where_true, "The indices, on each axis, at which the condition is true.",
         "condition"_a);
  def_op(core, "nan_to_num", nan_to_num,
         "Replaces NaN and the infinities, which by default become the dtype's finite limits.",
         "a"_a, "nan"_a = 0, "posinf"_a = nb::none(), "neginf"_a = nb::none());
  def_op(core, "isclose", isclose, "Whether abs(a - b) <= atol + rtol * abs(b).", "a"_a, "b"_a,
         "rtol"_a = 1e-5, "atol"_a = 1e-8, nb::kw_only(), "equal_nan"_a = false);
  def_op(core, "allclose", allclose, "Whether isclose holds everywhere.", "a"_a, "b"_a,
         "rtol"_a = 1e-5, "atol"_a = 1e-8, nb::kw_only(), "equal_nan"_a = false);
  def_op(core, "array_equal", array_equal_of, "Whether the shapes and all the elements are equal.",
         "a"_a, "b"_a, nb::kw_only(), "equal_nan"_a = false);

  for (const Unary& row : kMethods) def_op(array_class(), row.name, row.function, row.doc);
  def_positional_op(array_class(), "astype", astype, kAstypeDoc, "dtype"_a);
  def_op(array_class(), "round", &brazen::round, kRoundDoc, "decimals"_a = 0);
}

const Bindings kElementwise(bind_elementwise);

}  // namespace
}  // namespace brazen::python
