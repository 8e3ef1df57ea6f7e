// The `array` class: construction, properties, and conversion to Python's own types.

#include "array/array_object.h"
#include "brazen/elementwise.h"
#include "brazen/print.h"
#include "brazen/shape.h"

namespace brazen::python {
namespace {

constinit PyTypeObject* array_type = nullptr;

PyObject* to_python(array value) { return new_array_object(std::move(value)); }
PyObject* to_python(int64_t value) { return PyLong_FromLongLong(value); }
PyObject* to_python(Dtype value) { return Py_NewRef(dtype_object(value).ptr()); }
PyObject* to_python(const Shape& value) { return nb::cast(value).release().ptr(); }

/// `Read` is a lambda without captures.
template <class Read>
PyGetSetDef property(const char* name, Read /*read*/, const char* doc) {
  const auto get = [](PyObject* self, void* /*closure*/) {
    return guarded([&] { return to_python(Read{}(self_array(self))); });
  };
  return {name, get, nullptr, doc, nullptr};
}

PyGetSetDef* properties() {
  static PyGetSetDef table[] = {
      property(
          "shape", [](const array& a) -> const Shape& { return a.shape(); },
          "The length of each axis."),
      property(
          "dtype", [](const array& a) { return a.dtype(); }, "The type of the elements."),
      property(
          "ndim", [](const array& a) { return a.ndim(); }, "The number of axes."),
      property(
          "size", [](const array& a) { return a.size(); }, "The number of elements."),
      property(
          "itemsize", [](const array& a) { return a.itemsize(); }, "Bytes in one element."),
      property(
          "nbytes", [](const array& a) { return a.nbytes(); }, "Bytes in all the elements."),
      property(
          "T", [](const array& a) { return transpose(a); }, "The axes in reverse order."),
      property(
          "mT", [](const array& a) { return matrix_transpose(a); }, "The last two axes swapped."),
      property(
          "real", [](const array& a) { return real(a); }, "The real parts."),
      property(
          "imag", [](const array& a) { return imag(a); }, "The imaginary parts."),
      {},
  };
  return table;
}

int64_t row_count(const array& a) {
  if (a.ndim() == 0) throw nb::type_error("[array] An array with no axes has no length or items.");
  return a.shape(0);
}

Py_ssize_t length(PyObject* self) {
  return guarded<Py_ssize_t>(-1, [&] { return row_count(self_array(self)); });
}

int truth(PyObject* self) {
  return guarded(-1, [&] { return PyObject_IsTrue(to_scalar(self_array(self)).ptr()); });
}

template <unaryfunc kConvert>
PyObject* scalar_as(PyObject* self) {
  return guarded([&] { return kConvert(to_scalar(self_array(self)).ptr()); });
}

PyObject* as_index(PyObject* self) {
  return guarded([&] {
    const array& a = self_array(self);
    if (a.ndim() != 0 || !is_integer(a.dtype())) {
      throw nb::type_error("[array] Only an integer array with no axes can serve as an index.");
    }
    return to_scalar(a).release().ptr();
  });
}

nb::object format(const array& a, const nb::str& spec) {
  if (a.ndim() == 0) return checked(PyObject_Format(to_scalar(a).ptr(), spec.ptr()));
  if (nb::len(spec) != 0) {
    throw nb::type_error("[array] A format applies only to an array with no axes.");
  }
  return nb::cast(to_string(array(a)));
}

struct RowIterator {
  array next() {
    if (row == count) throw nb::stop_iteration();
    ++row;
    return squeeze(slice_axis(rows, 0, row - 1, row), 0);
  }

  array rows;
  int64_t count;
  int64_t row = 0;
};

/// Makes any object that `array()` takes, such as a list, serve as an operand.
struct ArrayLike {
  array value;
};

Slots array_slots() {
  Slots slots = {
      slot(Py_tp_getset, properties()),
      slot(Py_sq_length, length),
      slot(Py_mp_length, length),
      slot(Py_nb_bool, truth),
      slot(Py_nb_int, scalar_as<PyNumber_Long>),
      slot(Py_nb_float, scalar_as<PyNumber_Float>),
      slot(Py_nb_index, as_index),
  };
  add_operator_slots(slots);
  add_buffer_slots(slots);
  slots.push_back({});
  return slots;
}

}  // namespace

array* as_array(nb::handle object) noexcept {
  if (PyObject_TypeCheck(object.ptr(), array_type) == 0 || !nb::inst_ready(object)) return nullptr;
  return nb::inst_ptr<array>(object);
}

array& self_array(PyObject* self) {
  if (!nb::inst_ready(self)) throw nb::type_error("[array] The object was never initialised.");
  return *nb::inst_ptr<array>(self);
}

PyObject* new_array_object(array value) {
  nb::object object = nb::inst_alloc(array_type);
  new (nb::inst_ptr<array>(object)) array(std::move(value));
  nb::inst_mark_ready(object);
  return object.release().ptr();
}

nb::class_<array>& array_class() {
  // Never destroyed, as Python is gone by then.
  static auto* const type = new nb::class_<array>(nb::borrow<nb::class_<array>>(array_type));
  return *type;
}

void bind_array(nb::module_& core) {
  using Self = nb::pointer_and_handle<array>;
  const Slots slots = array_slots();
  nb::class_<array> type(core, "array", nb::type_slots(slots.data()), nb::is_weak_referenceable(),
                         nb::pooled(), "An N-dimensional array, computed when it is first needed.");
  array_type = reinterpret_cast<PyTypeObject*>(type.ptr());

  nb::class_<RowIterator>(core, "ArrayIterator", "Walks along the first axis of an array.")
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", &RowIterator::next);
  nb::class_<ArrayLike>(core, "ArrayLike", "Makes whatever `array` takes serve as an operand.")
      .def("__init__", [](ArrayLike* self, nb::handle x) { new (self) ArrayLike{array_from(x)}; })
      .def("__mlx_array__", [](const ArrayLike& self) { return self.value; });

  type.def(
          "__init__",
          [](array* self, nb::handle val, std::optional<Dtype> dtype) {
            new (self) array(array_from(val, dtype));
          },
          "val"_a, "dtype"_a = nb::none(),
          "Copy a scalar, nested lists, or another library's array.")
      .def(
          "item", [](const array& a) { return to_scalar(a); }, "The only element, as a scalar.")
      .def(
          "tolist", [](const array& a) { return to_nested_lists(a); },
          "The elements as nested lists, or as a scalar if there are no axes.")
      .def("__iter__", [](const array& a) { return RowIterator{a, row_count(a)}; })
      .def("__complex__", [](const array& a) { return nb::handle(&PyComplex_Type)(to_scalar(a)); })
      .def("__format__", format)
      .def("__repr__", [](const array& a) { return to_string(array(a)); })
      .def("__copy__", [](Self a) { return array_from(a.h); })
      .def(
          "__deepcopy__", [](Self a, const nb::dict& /*memo*/) { return array_from(a.h); },
          "memo"_a);
}

}  // namespace brazen::python
