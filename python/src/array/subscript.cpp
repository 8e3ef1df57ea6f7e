// `a[...]`, `a[...] = values` and `a.at[...]`.

#include <stdexcept>

#include "bind.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"

namespace brazen::python {
namespace {

bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

Slice to_slice(nb::handle object) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  // Bounds that are missing or huge become the extremes, which select the same entries.
  if (PySlice_Unpack(object.ptr(), &start, &stop, &step) == 0) return {start, stop, step};
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  throw std::invalid_argument("[index] A slice's bounds and step must be integers or None.");
}

int64_t to_integer(nb::handle object) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), PyExc_IndexError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Index to_index(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PySlice_Check(raw)) return to_slice(object);
  if (raw == Py_Ellipsis) return Ellipsis;
  if (object.is_none()) return NewAxis;
  if (const array* indices = as_array(object)) return *indices;
  if (PyBool_Check(raw)) return array(raw == Py_True);
  // NumPy's arrays have `__index__` as its integers do, but they are also sequences.
  if (PyIndex_Check(raw) != 0 && PySequence_Check(raw) == 0) return to_integer(object);
  if (is_operand(object)) return to_array(object);
  if (is_list_or_tuple(object)) {
    const array indices = array_from(object);
    return indices.size() == 0 ? astype(indices, int32) : indices;
  }
  throw std::invalid_argument(std::string("[index] Cannot index an array with a ") +
                              nb::inst_name(object).c_str() + ".");
}

Indices to_indices(nb::handle subscript) {
  Indices indices;
  if (PyTuple_Check(subscript.ptr())) {
    for (const nb::handle entry : nb::borrow<nb::tuple>(subscript)) {
      indices.push_back(to_index(entry));
    }
  } else {
    indices.push_back(to_index(subscript));
  }
  return indices;
}

void set_item(array& self, nb::handle subscript, nb::handle value) {
  const array values =
      is_list_or_tuple(value) ? array_from(value, self.dtype()) : to_array(value, self.dtype());
  self = index_update(self, to_indices(subscript), values);
}

/// An array and, once it has been subscripted, the places to update.
struct ArrayAt {
  array source;
  std::optional<Indices> indices;

  array update(const array& values, ScatterMode mode) const {
    if (!indices) throw std::invalid_argument("[at] Give the indices first, as in x.at[0].add(4).");
    return index_update(source, *indices, values, mode);
  }
};

array unchanged(const array& values, Dtype /*target*/) { return values; }

array negated(const array& values, Dtype target) {
  const array cast = astype(values, target);
  return target == bool_ ? cast : negative(cast);  // A nonzero number's negative is true too.
}

array inverted(const array& values, Dtype target) {
  if (!is_inexact(target)) {
    throw std::invalid_argument("[at.divide] Cannot store quotients in an array of " +
                                std::string(name_of(target)) + ".");
  }
  return reciprocal(astype(values, promote_types(values.dtype(), target)));
}

struct AtMethod {
  const char* name;
  ScatterMode mode;
  array (*prepare)(const array& values, Dtype target);
  const char* doc;
};

constexpr AtMethod kAtMethods[] = {
    {"add", ScatterMode::add, unchanged, "A copy with `value` added at the indices."},
    {"subtract", ScatterMode::add, negated, "A copy with `value` subtracted at the indices."},
    {"multiply", ScatterMode::multiply, unchanged, "A copy multiplied by `value` at the indices."},
    {"divide", ScatterMode::multiply, inverted, "A copy divided by `value` at the indices."},
    {"maximum", ScatterMode::max, unchanged, "A copy that is at least `value` at the indices."},
    {"minimum", ScatterMode::min, unchanged, "A copy that is at most `value` at the indices."},
};

void bind_subscripts(nb::module_& core) {
  nb::class_<ArrayAt> at(core, "ArrayAt", "What `array.at` gives: subscript it, then update.");
  at.def(
      "__getitem__",
      [](const ArrayAt& self, nb::handle subscript) {
        return ArrayAt{self.source, to_indices(subscript)};
      },
      "indices"_a.none());
  for (const AtMethod& method : kAtMethods) {
    at.def(
        method.name,
        [&method](const ArrayAt& self, Operand value) {
          const Dtype dtype = self.source.dtype();
          const array values = to_array(value.object, dtype);
          // The reciprocal of a small float16 overflows.
          const Dtype wide = method.prepare == inverted && dtype == float16 ? float32 : dtype;
          const ArrayAt widened{astype(self.source, wide), self.indices};
          return astype(widened.update(method.prepare(values, wide), method.mode), dtype);
        },
        "value"_a, method.doc);
  }

  array_class()
      .def(
          "__getitem__",
          [](const array& self, nb::handle subscript) {
            return index(self, to_indices(subscript));
          },
          nb::arg().none())
      .def("__setitem__", set_item, nb::arg().none(), nb::arg())
      .def_prop_ro(
          "at", [](const array& self) { return ArrayAt{self, std::nullopt}; },
          "Updates that apply once for each repeat of an index, as in `x.at[i].add(y)`.");
}

const Bindings kSubscripts(bind_subscripts);

}  // namespace
}  // namespace brazen::python
