// Arrays from and to Python scalars in nested lists.

#include <algorithm>
#include <span>
#include <stdexcept>

#include "array/array_object.h"
#include "brazen/shape.h"

namespace brazen::python {
namespace {

/// The items of a list or tuple. They stay valid until Python code next runs.
std::optional<std::span<PyObject*>> items_of(PyObject* object) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) return std::nullopt;
  return std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
}

/// The shape that the first item on each level implies.
Shape leading_shape(PyObject* object) {
  Shape shape;
  while (const auto items = items_of(object)) {
    if (shape.size() == kMaxDims) {
      throw std::invalid_argument("[array] The lists are nested more than " +
                                  std::to_string(kMaxDims) + " deep, or one contains itself.");
    }
    shape.push_back(static_cast<int64_t>(items->size()));
    if (items->empty()) return shape;
    object = items->front();
  }
  if (const array* a = as_array(object)) shape.append(a->shape().begin(), a->shape().end());
  return shape;
}

/// Checks that nested lists are rectangular, and finds what they hold.
class Survey {
 public:
  explicit Survey(PyObject* lists) : shape(leading_shape(lists)) {
    require_walkable(lists);
    visit(lists, 0);
  }

  Dtype default_dtype() const {
    if (!kind || *kind == Kind::floating) return float32;
    if (*kind == Kind::integer) return needs_int64 ? int64 : int32;
    return *kind == Kind::boolean ? bool_ : complex64;
  }

  Shape shape;
  std::optional<Kind> kind;  ///< The highest among the scalars.
  bool needs_int64 = false;
  bool holds_arrays = false;

 private:
  /// Lists that share their rows can stand for more items than could ever be visited.
  static void require_walkable(PyObject* object) {
    constexpr double kMaxItems = 0x1p36;  // As Python floats, these would take over a terabyte.
    double count = 1;
    for (auto items = items_of(object); items && !items->empty();
         items = items_of(items->front())) {
      count *= static_cast<double>(items->size());
    }
    if (count > kMaxItems) throw std::runtime_error("[array] The lists hold over 2^36 items.");
  }

  void visit(PyObject* object, size_t depth) {
    if (const auto items = items_of(object)) {
      require(depth < shape.size() && items->size() == shape[depth], depth);
      for (PyObject* item : *items) visit(item, depth + 1);
    } else if (const std::optional<Kind> own = scalar_kind(object)) {
      require(depth == shape.size(), depth);
      kind = std::max(kind.value_or(*own), *own);
      needs_int64 = needs_int64 || (own == Kind::integer && !fits(object, int32));
    } else if (const array* a = as_array(object)) {
      require(std::equal(shape.begin() + depth, shape.end(), a->shape().begin(), a->shape().end()),
              depth);
      holds_arrays = true;
    } else {
      throw std::invalid_argument(
          "[array] Lists may hold Python numbers, arrays and other lists, but not " +
          type_name_of(object) + ".");
    }
  }

  static void require(bool uniform, size_t depth) {
    if (uniform) return;
    throw std::invalid_argument("[array] The lists are ragged: the items at depth " +
                                std::to_string(depth) + " differ in shape.");
  }
};

/// Writes the scalars in row-major order, and gives the end of what it wrote.
std::byte* fill(PyObject* object, Dtype dtype, std::optional<Dtype> integer_range, std::byte* out) {
  if (const auto items = items_of(object)) {
    for (PyObject* item : *items) out = fill(item, dtype, integer_range, out);
    return out;
  }
  if (integer_range && PyLong_Check(object) && !fits(object, *integer_range)) {
    throw std::runtime_error("[array] The list holds an integer that does not fit in " +
                             std::string(name_of(dtype)) + ".");
  }
  store_scalar(object, dtype, out);
  return out + size_of(dtype);
}

template <class T>
PyObject* box(const std::byte* element) {
  const T& value = *reinterpret_cast<const T*>(element);
  if constexpr (std::is_same_v<T, bool>) {
    return PyBool_FromLong(static_cast<uint8_t>(*element));  // Any byte but 0 is true.
  } else if constexpr (std::is_same_v<T, complex64_t>) {
    return PyComplex_FromDoubles(value.real(), value.imag());
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return PyLong_FromUnsignedLongLong(value);
  } else if constexpr (std::is_integral_v<T>) {
    return PyLong_FromLongLong(value);
  } else {
    return PyFloat_FromDouble(convert<double>(value));
  }
}

using Boxer = PyObject* (*)(const std::byte*);

Boxer boxer_of(Dtype dtype) {
  return visit_dtype(dtype, []<class T>() -> Boxer { return box<T>; });
}

struct ListWriter {
  nb::object write(const std::byte* first, size_t axis) const {
    if (axis == shape.size()) return checked(boxer(first));
    nb::object list = checked(PyList_New(shape[axis]));
    for (int64_t i = 0; i < shape[axis]; ++i) {
      nb::object item = write(first + i * strides[axis] * itemsize, axis + 1);
      PyList_SET_ITEM(list.ptr(), i, item.release().ptr());
    }
    return list;
  }

  const Shape& shape;
  const Strides& strides;
  int64_t itemsize;
  Boxer boxer;
};

}  // namespace

array from_nested_lists(nb::handle lists, std::optional<Dtype> dtype) {
  const Survey survey(lists.ptr());
  if (survey.holds_arrays) {
    Arrays rows;
    for (const nb::handle item : lists) rows.push_back(array_from(item, dtype));
    return stack(rows);
  }
  // Lists of integers are read as at least 32 bits wide, and then wrap into a narrower dtype.
  std::optional<Dtype> integer_range;
  if (dtype && is_integer(*dtype)) integer_range = size_of(*dtype) < 4 ? int32 : *dtype;

  array result = array::uninitialized(survey.shape, dtype.value_or(survey.default_dtype()));
  fill(lists.ptr(), result.dtype(), integer_range, result.data<std::byte>());
  return result;
}

// These two take a handle of their own: evaluation lets in threads that may repoint the object's.

nb::object to_nested_lists(array a) {
  const std::byte* first = a.data<std::byte>();
  return ListWriter{a.shape(), a.strides(), a.itemsize(), boxer_of(a.dtype())}.write(first, 0);
}

nb::object to_scalar(array a) {
  if (a.size() != 1) {
    throw std::invalid_argument(
        "[item] Only an array of one element converts to a Python scalar, and this one has " +
        std::to_string(a.size()) + ".");
  }
  return checked(boxer_of(a.dtype())(a.data<std::byte>()));
}

}  // namespace brazen::python
