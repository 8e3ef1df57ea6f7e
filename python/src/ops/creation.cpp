// Bindings of the ops that make arrays from nothing.

#include "brazen/creation.h"

#include "array/array_object.h"

namespace brazen::python {
namespace {

using OptionalDtype = std::optional<Dtype>;

/// The scalar goes straight to `dtype`, so that nothing is lost to float32 on the way.
array fill_value(nb::handle value, OptionalDtype dtype) {
  const bool is_float = PyFloat_Check(value.ptr());
  return is_float ? array_from(value, dtype) : to_array(value, dtype);
}

/// A bound or step of `arange`, where integers stay exact.
struct Number {
  std::optional<int64_t> integer;
  double value;
};

Number to_number(nb::handle object) {
  Number number{};
  const bool is_float = PyFloat_Check(object.ptr());
  if (!is_float && (as_array(object) != nullptr || PyIndex_Check(object.ptr()) == 0)) {
    throw nb::next_overload();
  }
  if (!nb::try_cast(object, number.value)) throw nb::next_overload();
  if (int64_t integer = 0; !is_float && nb::try_cast(object, integer)) number.integer = integer;
  return number;
}

array range_between(nb::handle first, nb::handle second, nb::handle stride, OptionalDtype dtype) {
  const Number start = second.is_none() ? Number{0, 0} : to_number(first);
  const Number stop = to_number(second.is_none() ? first : second);
  const Number step = stride.is_none() ? Number{1, 1} : to_number(stride);
  if (!start.integer || !stop.integer || !step.integer) {
    return arange(start.value, stop.value, step.value, dtype.value_or(float32));
  }
  const bool narrow = std::in_range<int32_t>(*start.integer) &&
                      std::in_range<int32_t>(*stop.integer) &&
                      std::in_range<int32_t>(*step.integer);
  return arange_int(*start.integer, *stop.integer, *step.integer,
                    dtype.value_or(narrow ? int32 : int64));
}

template <array (*kFunction)(const Shape&, Dtype)>
array filled(const Shape& shape, OptionalDtype dtype) {
  return kFunction(shape, dtype.value_or(float32));
}

template <array (*kFunction)(int64_t, std::optional<int64_t>, int64_t, Dtype)>
array banded(int64_t n, std::optional<int64_t> m, int64_t k, OptionalDtype dtype) {
  return kFunction(n, m, k, dtype.value_or(float32));
}

void bind_creation(nb::module_& core) {
  const auto float_dtype = "dtype"_a.none() = float32;
  const auto any_dtype = "dtype"_a = nb::none();

  def_op(core, "zeros", filled<zeros>, "An array of zeros.", "shape"_a, float_dtype);
  def_op(core, "empty", filled<zeros>, "The same as `zeros`.", "shape"_a, float_dtype);
  def_op(core, "ones", filled<ones>, "An array of ones.", "shape"_a, float_dtype);
  def_op(core, "zeros_like", zeros_like, "Zeros in the shape and dtype of `a`.", "a"_a, any_dtype);
  def_op(core, "empty_like", zeros_like, "The same as `zeros_like`.", "a"_a, any_dtype);
  def_op(core, "ones_like", ones_like, "Ones in the shape and dtype of `a`.", "a"_a, any_dtype);
  def_op(
      core, "full",
      +[](const Shape& shape, nb::handle vals, OptionalDtype dtype) {
        return full(shape, fill_value(vals, dtype), dtype);
      },
      "A scalar or array, broadcast to a shape.", "shape"_a, "vals"_a, any_dtype);
  def_op(
      core, "full_like",
      +[](const array& a, nb::handle vals, OptionalDtype dtype) {
        dtype = dtype.value_or(a.dtype());
        return full_like(a, fill_value(vals, dtype), dtype);
      },
      "A scalar or array, in the shape and dtype of `a`.", "a"_a, "vals"_a, any_dtype);

  def_op(core, "arange", range_between, "start, start + step, ... up to but not including stop.",
         "start"_a, "stop"_a.none(), "step"_a = nb::none(), any_dtype);
  def_op(
      core, "arange",
      +[](nb::handle stop, nb::handle step, OptionalDtype dtype) {
        return range_between(stop, nb::none(), step, dtype);
      },
      "0, step, 2 * step, ... up to but not including stop.", "stop"_a, "step"_a = nb::none(),
      any_dtype);
  def_positional_op(
      core, "linspace",
      +[](double start, double stop, int64_t num, bool endpoint, OptionalDtype dtype) {
        return linspace(start, stop, num, endpoint, dtype.value_or(float32));
      },
      "Evenly spaced numbers from start to stop.", "start"_a, "stop"_a, "num"_a = 50,
      "endpoint"_a = true, float_dtype);

  def_op(core, "eye", banded<eye>, "An n by m matrix with ones on diagonal k.", "n"_a,
         "m"_a = nb::none(), "k"_a = 0, float_dtype);
  def_op(core, "tri", banded<tri>, "An n by m matrix with ones on and below diagonal k.", "n"_a,
         "m"_a = nb::none(), "k"_a = 0, any_dtype);
  def_op(
      core, "identity",
      +[](int64_t n, OptionalDtype dtype) { return identity(n, dtype.value_or(float32)); },
      "An n by n matrix with ones on the diagonal.", "n"_a, float_dtype);
  def_op(core, "tril", tril, "Zero what lies above diagonal k.", "x"_a, "k"_a = 0);
  def_op(core, "triu", triu, "Zero what lies below diagonal k.", "x"_a, "k"_a = 0);
}

const Bindings kCreation(bind_creation);

}  // namespace
}  // namespace brazen::python
