#pragma once

// What the files that make up the `array` class share.

#include <string>
#include <vector>

#include "bind.h"

namespace brazen::python {

// The module calls these in this order, before any `Bindings`.
void bind_dtypes(nb::module_& core);
void bind_devices(nb::module_& core);
void bind_array(nb::module_& core);

/// Python calls a type slot directly, which takes a fraction of the time of a bound method.
using Slots = std::vector<PyType_Slot>;
void add_operator_slots(Slots& slots);
void add_buffer_slots(Slots& slots);

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

/// Sets the Python error that stands for the C++ exception being handled.
void restore_current_error() noexcept;

/// Runs the body of a type slot, which reports an error by returning `failure`.
template <class Result, class Body>
Result guarded(Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    restore_current_error();
    return failure;
  }
}

/// Runs the body of a type slot that gives a new reference.
template <class Body>
PyObject* guarded(const Body& body) noexcept {
  return guarded<PyObject*>(nullptr, body);
}

/// A new reference to a new `array` object.
PyObject* new_array_object(array value);

/// The handle inside a slot's `self`. Throws if `__init__` never ran.
array& self_array(PyObject* self);

/// Takes over a new reference from the C API, or throws the error that a null one stands for.
inline nb::object checked(PyObject* reference) {
  if (reference == nullptr) throw nb::python_error();
  return nb::steal(reference);
}

inline std::string type_name_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

/// Every dtype holds the values of its own kind and, roughly, those of the lower kinds.
enum class Kind : uint8_t { boolean, integer, floating, complex };

constexpr Kind kind_of(Dtype dtype) {
  if (is_floating(dtype)) return Kind::floating;
  if (is_integer(dtype)) return Kind::integer;
  return dtype == bool_ ? Kind::boolean : Kind::complex;
}

/// The kind of a Python bool, int, float or complex. Gives nothing for any other object.
inline std::optional<Kind> scalar_kind(PyObject* object) {
  if (PyLong_Check(object)) return PyBool_Check(object) ? Kind::boolean : Kind::integer;
  if (PyFloat_Check(object)) return Kind::floating;
  if (PyComplex_Check(object)) return Kind::complex;
  return std::nullopt;
}

/// The dtype that a Python scalar has on its own.
Dtype default_dtype_of(PyObject* scalar, Kind kind);

/// Writes a Python scalar as one element of `dtype`. An integer that is too wide wraps.
void store_scalar(PyObject* scalar, Dtype dtype, void* element);

/// Whether a Python int lies in the range of an integer dtype.
bool fits(PyObject* integer, Dtype dtype);

/// Converts nested lists or tuples of Python scalars and arrays.
array from_nested_lists(nb::handle lists, std::optional<Dtype> dtype);

/// Nested lists of Python scalars, or one scalar if there are no axes.
nb::object to_nested_lists(array a);

/// The only element, as a Python scalar.
nb::object to_scalar(array a);

/// Whether the object offers DLPack or the buffer protocol.
bool is_foreign_array(nb::handle object) noexcept;

/// How `from_foreign_array` picks the dtype when it is given one.
enum class Cast : uint8_t { always, unless_lower_kind };

/// Copies such an object. Without `dtype`, 64-bit floats become 32-bit ones.
array from_foreign_array(nb::handle object, std::optional<Dtype> dtype, Cast cast = Cast::always);

}  // namespace brazen::python
