// A quicker way to the items of a Module, which a model reads as attributes hundreds of times for
// each token. Python would make and discard an AttributeError before it calls `__getattr__`.

#include "bind.h"

namespace brazen::python {
namespace {

/// Does what `object.__getattribute__` and then Module's `__getattr__` do.
PyObject* attribute_or_item(PyObject* self, PyObject* name) {
  PyObject* found = _PyObject_GenericGetAttrWithDict(self, name, nullptr, /*suppress=*/1);
  if (found != nullptr || PyErr_Occurred() != nullptr) return found;
  found = PyObject_GetItem(self, name);
  if (found != nullptr || PyErr_ExceptionMatches(PyExc_KeyError) == 0) return found;
  PyErr_Clear();
  return PyObject_GenericGetAttr(self, name);
}

void bind_attributes(nb::module_& core) {
  core.def(
      "_read_items_as_attributes",
      [](const nb::type_object& type) {
        // Python sets the slot anew if the class is later given either method.
        reinterpret_cast<PyTypeObject*>(type.ptr())->tp_getattro = attribute_or_item;
        PyType_Modified(reinterpret_cast<PyTypeObject*>(type.ptr()));
      },
      "cls"_a, "Speeds up a subclass of Module that overrides no way of getting attributes.");
}

const Bindings kAttributes(bind_attributes);

}  // namespace
}  // namespace brazen::python
