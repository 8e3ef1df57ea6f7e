// The operators of the `array` class.

#include <stdexcept>

#include "array/array_object.h"
#include "brazen/elementwise.h"
#include "brazen/matmul.h"

namespace brazen::python {
namespace {

using Unary = array (*)(const array&);
using Binary = array (*)(const array&, const array&);

/// Applies `function` where at least one side is an array. Gives nothing if the other is None, for
/// which Python has its own error.
OptionalArray apply(Binary function, PyObject* a, PyObject* b) {
  const array* left = as_array(a);
  const array* right = as_array(b);
  if (left != nullptr && right != nullptr) return function(*left, *right);

  PyObject* other = left != nullptr ? b : a;
  if (left == nullptr && right == nullptr) return std::nullopt;  // Never initialised.
  if (other == Py_None) return std::nullopt;
  if (!is_operand(other)) {
    throw std::invalid_argument("[array] An operator cannot combine an array with a " +
                                type_name_of(other) + ".");
  }
  const auto [first, second] = to_arrays(a, b);
  return function(first, second);
}

PyObject* combine(Binary function, PyObject* a, PyObject* b) {
  return guarded([&] {
    OptionalArray result = apply(function, a, b);
    return result ? new_array_object(std::move(*result)) : Py_NewRef(Py_NotImplemented);
  });
}

/// Arrays are immutable, so the object is repointed at the result.
PyObject* assign(Binary function, PyObject* self, PyObject* other) {
  return guarded([&] {
    OptionalArray result = apply(function, self, other);
    if (result) self_array(self) = std::move(*result);
    return Py_NewRef(result ? self : Py_NotImplemented);
  });
}

template <Unary kFunction>
PyObject* unary(PyObject* self) {
  return guarded([&] { return new_array_object(kFunction(self_array(self))); });
}

template <Binary kFunction>
PyObject* binary(PyObject* a, PyObject* b) {
  return combine(kFunction, a, b);
}

template <Binary kFunction>
PyObject* in_place(PyObject* self, PyObject* other) {
  return assign(kFunction, self, other);
}

template <binaryfunc kSlot>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? kSlot(a, b) : Py_NewRef(Py_NotImplemented);
}

/// Declining for an operand would let NumPy compute the product instead, outside the graph.
template <binaryfunc kSlot>
PyObject* arrays_only(PyObject* a, PyObject* b) {
  if (as_array(a) != nullptr && as_array(b) != nullptr) return kSlot(a, b);
  if (as_array(a) != nullptr && !is_operand(b) && PyObject_HasAttrString(b, "__rmatmul__") != 0) {
    return Py_NewRef(Py_NotImplemented);
  }
  return PyErr_Format(PyExc_TypeError, "[array] @ needs two arrays, not %s and %s.",
                      Py_TYPE(a)->tp_name, Py_TYPE(b)->tp_name);
}

/// As in MLX, the operators refuse floats with a ValueError, whatever the functions raise.
template <Binary kFunction>
array on_bits(const array& a, const array& b) {
  if (is_inexact(a.dtype()) || is_inexact(b.dtype())) {
    throw std::invalid_argument("[array] Bitwise operators need integers or booleans, not " +
                                std::string(name_of(promote_types(a.dtype(), b.dtype()))) + ".");
  }
  return kFunction(a, b);
}

array divide_in_place(const array& a, const array& b) {
  if (!is_inexact(a.dtype())) {
    throw std::invalid_argument("[array] The result of /= would not fit in " +
                                std::string(name_of(a.dtype())) + ". Use // or a = a / b.");
  }
  return divide(a, b);
}

PyObject* compare(PyObject* self, PyObject* other, int relation) {
  // In the order of Py_LT to Py_GE.
  static constexpr Binary kRelations[] = {less,      less_equal, equal,
                                          not_equal, greater,    greater_equal};
  if ((relation == Py_EQ || relation == Py_NE) && !is_operand(other)) {
    return PyBool_FromLong(relation == Py_NE);
  }
  return combine(kRelations[relation], self, other);
}

template <Binary kFunction>
void add_both_forms(Slots& slots, int plain, int assigning) {
  slots.push_back(slot(plain, binary<kFunction>));
  slots.push_back(slot(assigning, in_place<kFunction>));
}

void bind_old_division(nb::module_& /*core*/) {
  nb::class_<array>& type = array_class();
  type.attr("__div__") = type.attr("__truediv__");
  type.attr("__rdiv__") = type.attr("__rtruediv__");
}

const Bindings kOldDivision(bind_old_division);

}  // namespace

void add_operator_slots(Slots& slots) {
  add_both_forms<add>(slots, Py_nb_add, Py_nb_inplace_add);
  add_both_forms<subtract>(slots, Py_nb_subtract, Py_nb_inplace_subtract);
  add_both_forms<multiply>(slots, Py_nb_multiply, Py_nb_inplace_multiply);
  add_both_forms<floor_divide>(slots, Py_nb_floor_divide, Py_nb_inplace_floor_divide);
  add_both_forms<remainder>(slots, Py_nb_remainder, Py_nb_inplace_remainder);
  add_both_forms<on_bits<bitwise_and>>(slots, Py_nb_and, Py_nb_inplace_and);
  add_both_forms<on_bits<bitwise_or>>(slots, Py_nb_or, Py_nb_inplace_or);
  add_both_forms<on_bits<bitwise_xor>>(slots, Py_nb_xor, Py_nb_inplace_xor);
  add_both_forms<on_bits<left_shift>>(slots, Py_nb_lshift, Py_nb_inplace_lshift);
  add_both_forms<on_bits<right_shift>>(slots, Py_nb_rshift, Py_nb_inplace_rshift);
  slots.insert(slots.end(),
               {
                   slot(Py_nb_true_divide, binary<divide>),
                   slot(Py_nb_inplace_true_divide, in_place<divide_in_place>),
                   slot(Py_nb_power, without_modulus<binary<power>>),
                   slot(Py_nb_inplace_power, without_modulus<in_place<power>>),
                   slot(Py_nb_matrix_multiply, arrays_only<binary<matmul>>),
                   slot(Py_nb_inplace_matrix_multiply, arrays_only<in_place<matmul>>),
                   slot(Py_nb_negative, unary<negative>),
                   slot(Py_nb_positive, unary<positive>),
                   slot(Py_nb_absolute, unary<abs>),
                   slot(Py_nb_invert, unary<bitwise_invert>),
                   slot(Py_tp_richcompare, compare),
                   // Comparing gives an array, so an object's identity is all that it can hash.
                   slot(Py_tp_hash, PyBaseObject_Type.tp_hash),
               });
}

}  // namespace brazen::python
