// Turns Python arguments into arrays and lists of integers.

#include <cstring>
#include <stdexcept>

#include "array/array_object.h"
#include "brazen/elementwise.h"
#include "brazen/storage.h"

namespace brazen::python {
namespace {

template <Element From>
void store(From value, Dtype dtype, void* element) {
  visit_dtype(dtype, [&]<class T>() { *static_cast<T*>(element) = convert<T>(value); });
}

/// A Python int as uint64, if it is in that range.
std::optional<uint64_t> as_uint64(PyObject* integer) {
  const uint64_t value = PyLong_AsUnsignedLongLong(integer);
  if (value != UINT64_MAX || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  return std::nullopt;
}

void store_past_int64(PyObject* integer, Dtype dtype, void* element) {
  if (!is_integer(dtype)) {
    const double value = PyLong_AsDouble(integer);
    if (value == -1.0 && PyErr_Occurred() != nullptr) throw nb::python_error();
    store(value, dtype, element);
  } else if (const std::optional<uint64_t> value = as_uint64(integer); value && dtype == uint64) {
    store(*value, dtype, element);
  } else {
    throw std::runtime_error("[array] An integer of more than 63 bits does not fit in " +
                             std::string(name_of(dtype)) + ".");
  }
}

array from_scalar(PyObject* scalar, Dtype dtype) {
  alignas(8) std::byte element[8];
  store_scalar(scalar, dtype, element);
  return array::from_elements(element, dtype, {}, dtype);
}

array from_weak_scalar(PyObject* scalar, Kind kind, std::optional<Dtype> weak_dtype) {
  if (!weak_dtype || kind_of(*weak_dtype) < kind) {
    return from_scalar(scalar, default_dtype_of(scalar, kind));
  }
  // The 64-bit types are exempt, so that -1 can stand for all ones in a uint64.
  const bool bounded = kind == Kind::integer && is_integer(*weak_dtype) && size_of(*weak_dtype) < 8;
  array converted = from_scalar(scalar, *weak_dtype);
  if (bounded && !fits(scalar, *weak_dtype)) {
    throw std::invalid_argument("[array] The integer " + std::to_string(PyLong_AsLongLong(scalar)) +
                                " does not fit in " + std::string(name_of(*weak_dtype)) +
                                ", so converting it would overflow.");
  }
  return converted;
}

bool is_list_or_tuple(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }

bool has_array_hook(nb::handle object) noexcept { return nb::hasattr(object, "__mlx_array__"); }

array from_array_hook(nb::handle object) {
  if (!has_array_hook(object)) {
    throw std::invalid_argument("[array] Cannot make an array from an object of type " +
                                type_name_of(object) + ".");
  }
  const nb::object result = object.attr("__mlx_array__")();
  if (const array* a = as_array(result)) return *a;
  throw std::invalid_argument("[array] __mlx_array__ must return an array, not " +
                              type_name_of(result) + ".");
}

bool append_integer(PyObject* object, Shape& values) noexcept {
  const int64_t value = PyLong_AsLongLong(object);  // It uses __index__, so floats are refused.
  if (value == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return false;
  }
  values.push_back(value);
  return true;
}

}  // namespace

bool fits(PyObject* integer, Dtype dtype) {
  if (dtype == uint64) return as_uint64(integer).has_value();
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
  if (overflow != 0 || dtype == int64) return overflow == 0;
  const int64_t span = int64_t{1} << (8 * size_of(dtype));
  const int64_t lowest = is_unsigned(dtype) ? 0 : -span / 2;
  return value >= lowest && value < lowest + span;
}

Dtype default_dtype_of(PyObject* scalar, Kind kind) {
  if (kind == Kind::integer) return fits(scalar, int32) ? int32 : int64;
  if (kind == Kind::floating) return float32;
  return kind == Kind::boolean ? bool_ : complex64;
}

void store_scalar(PyObject* scalar, Dtype dtype, void* element) {
  if (PyLong_Check(scalar)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(scalar, &overflow);
    overflow == 0 ? store(value, dtype, element) : store_past_int64(scalar, dtype, element);
  } else if (PyFloat_Check(scalar)) {
    store(PyFloat_AS_DOUBLE(scalar), dtype, element);
  } else {
    const Py_complex value = PyComplex_AsCComplex(scalar);
    store(complex64_t(static_cast<float>(value.real), static_cast<float>(value.imag)), dtype,
          element);
  }
}

bool is_operand(nb::handle object) noexcept {
  PyObject* raw = object.ptr();
  if (as_array(object) != nullptr || scalar_kind(raw)) return true;
  if (object.is_none() || is_list_or_tuple(raw) || PyUnicode_Check(raw)) return false;
  return is_foreign_array(object) || has_array_hook(object);
}

array to_array(nb::handle object, std::optional<Dtype> weak_dtype) {
  if (const array* a = as_array(object)) return *a;
  if (const std::optional<Kind> kind = scalar_kind(object.ptr())) {
    return from_weak_scalar(object.ptr(), *kind, weak_dtype);
  }
  if (is_foreign_array(object) && !has_array_hook(object)) {
    return from_foreign_array(object, weak_dtype, Cast::unless_lower_kind);
  }
  return from_array_hook(object);
}

std::pair<array, array> to_arrays(nb::handle a, nb::handle b) {
  if (const array* left = as_array(a)) return {*left, to_array(b, left->dtype())};
  if (const array* right = as_array(b)) return {to_array(a, right->dtype()), *right};

  // An object that stands for an array is as strong as one.
  const auto stands_for_array = [](nb::handle x) {
    return !scalar_kind(x.ptr()) && has_array_hook(x);
  };
  if (stands_for_array(a)) return to_arrays(checked(new_array_object(from_array_hook(a))), b);
  if (stands_for_array(b)) return to_arrays(a, checked(new_array_object(from_array_hook(b))));
  return {to_array(a), to_array(b)};
}

array array_from(nb::handle object, std::optional<Dtype> dtype) {
  PyObject* raw = object.ptr();
  if (is_list_or_tuple(raw)) return from_nested_lists(object, dtype);
  if (const std::optional<Kind> kind = scalar_kind(raw)) {
    return from_scalar(raw, dtype ? *dtype : default_dtype_of(raw, *kind));
  }
  const array* own = as_array(object);
  if (own == nullptr && is_foreign_array(object) && !has_array_hook(object)) {
    return from_foreign_array(object, dtype);
  }
  array a = own != nullptr ? *own : from_array_hook(object);
  // Otherwise sharing is safe, since an export for writing first moves to memory of its own.
  if (may_change(a)) a = unshared_copy(a);
  return dtype ? astype(a, *dtype) : a;
}

bool to_integers(nb::handle object, Shape& values) noexcept {
  PyObject* raw = object.ptr();
  values.clear();
  if (PyLong_Check(raw)) return append_integer(raw, values);

  nb::object items = nb::borrow(object);
  if (!PyTuple_Check(raw)) {
    if (object.is_none() || PyUnicode_Check(raw) || PyBytes_Check(raw)) return false;
    if (PyIndex_Check(raw) != 0 && append_integer(raw, values)) return true;
    if (PySequence_Check(raw) == 0) return false;
    // A copy, because an item's __index__ could change a list while we read it.
    items = nb::steal(PySequence_Tuple(raw));
    if (!items.is_valid()) {
      PyErr_Clear();
      return false;
    }
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.ptr()); ++i) {
    if (!append_integer(PyTuple_GET_ITEM(items.ptr(), i), values)) return false;
  }
  return true;
}

}  // namespace brazen::python
