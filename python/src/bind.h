#pragma once

// What every file of bindings shares: the argument types, and `def_op`.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>

#include "brazen/array.h"

namespace nb = nanobind;

namespace brazen::python {

using namespace nb::literals;

/// The handle inside an `array` object, or null for any other object.
array* as_array(nb::handle object) noexcept;

/// What `array(object, dtype)` gives in Python. It takes nested lists too.
array array_from(nb::handle object, std::optional<Dtype> dtype = std::nullopt);

/// Whether `to_array` takes the object: an array, a Python or NumPy scalar, anything with DLPack or
/// the buffer protocol, or an object with `__mlx_array__`. Lists are not operands.
bool is_operand(nb::handle object) noexcept;

/// Converts an operand. Anything but one of our arrays is weak: it takes `weak_dtype` if that is of
/// its own kind or a higher one (bool, integer, floating, complex). A Python integer must fit.
array to_array(nb::handle object, std::optional<Dtype> weak_dtype = std::nullopt);

/// Converts two operands; if only one is an array, the other is weak against its dtype.
std::pair<array, array> to_arrays(nb::handle a, nb::handle b);

/// Whether the object is a Stream, ThreadLocalStream, Device or DeviceType.
bool names_stream(nb::handle object) noexcept;

/// Reads one of those, and throws if its device is missing. Gives nothing for any other object.
std::optional<Stream> to_stream(nb::handle object);

/// Reads a dtype object. Gives nothing for any other object.
std::optional<Dtype> to_dtype(nb::handle object) noexcept;

/// The one Python object that stands for `dtype`.
nb::handle dtype_object(Dtype dtype) noexcept;

/// Reads an integer, or a sequence of them. Gives false for any other object.
bool to_integers(nb::handle object, Shape& values) noexcept;

/// An argument that `to_array` takes, left unconverted so that a scalar can be weak.
struct Operand {
  nb::handle object;

  operator array() const { return to_array(object); }
};

/// A result whose type depends on the arguments, so that type checkers let it be used as anything.
using AnyResult = nb::typed<nb::object, nb::any>;

using ArrayTuple = nb::typed<nb::tuple, array, nb::ellipsis>;

inline ArrayTuple to_tuple(Arrays arrays) { return nb::tuple(nb::cast(std::move(arrays))); }

/// A `stream=` argument.
struct StreamArgument {
  std::optional<Stream> stream;
};

/// The Python-side type of a C++ parameter: where C++ takes an array, Python takes any operand.
template <class T>
using Argument = std::conditional_t<std::is_same_v<std::decay_t<T>, array>, Operand, T>;

/// Wraps a function so that it takes operands for arrays, and a last argument that picks the
/// stream.
template <class Result, class... Args>
auto with_stream(Result (*function)(Args...)) {
  return [function](Argument<Args>... args, StreamArgument on) {
    const StreamScope scope(on.stream);
    return function(std::forward<Argument<Args>>(args)...);
  };
}

/// Wraps a binary function so that a Python scalar on either side is weak.
inline auto with_weak_scalars(array (*function)(const array&, const array&)) {
  return [function](Operand a, Operand b, StreamArgument on) {
    const StreamScope scope(on.stream);
    const auto [left, right] = to_arrays(a.object, b.object);
    return function(left, right);
  };
}

/// Defines a function on a module, or a method on `array_class()`, that ends in a keyword-only
/// `stream`. `function` is a function pointer (`+[](...) {...}` for a lambda), and `names` are its
/// nb::arg annotations. Functions with one C++ signature share their code, so prefer those.
template <class Scope, class Function, class... Names>
void def_op(Scope& scope, const char* name, Function* function, const char* doc,
            const Names&... names) {
  if constexpr ((std::is_same_v<Names, nb::kw_only> || ...)) {
    scope.def(name, with_stream(function), names..., "stream"_a = nb::none(), doc);
  } else {
    scope.def(name, with_stream(function), names..., nb::kw_only(), "stream"_a = nb::none(), doc);
  }
}

/// The same, for the functions whose `stream` may also be given by position.
template <class Scope, class Function, class... Names>
void def_positional_op(Scope& scope, const char* name, Function* function, const char* doc,
                       const Names&... names) {
  scope.def(name, with_stream(function), names..., "stream"_a = nb::none(), doc);
}

/// The `array` class, for files that add methods to it.
nb::class_<array>& array_class();

/// The submodule of that name, such as "fast", made on first use and importable.
nb::module_ submodule(nb::module_& core, const char* name);

/// Has a file's bindings added when the module is imported, after the dtypes, the devices and the
/// array class: `const Bindings kSorting(bind_sorting);`
class Bindings {
 public:
  explicit Bindings(void (*bind)(nb::module_& core)) noexcept;
  static void add_all(nb::module_& core);

 private:
  void (*bind_)(nb::module_&);
  const Bindings* next_;
};

}  // namespace brazen::python

namespace nanobind::detail {

template <>
struct type_caster<brazen::python::Operand> {
  // stub_patterns.txt defines the last.
  NB_TYPE_CASTER(brazen::python::Operand,
                 make_caster<brazen::array>::Name + const_name(" | complex | brazen.core._Foreign"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return brazen::python::is_operand(source);
  }
};

template <>
struct type_caster<brazen::python::StreamArgument> {
  using Value = brazen::python::StreamArgument;
  template <class T>
  using Cast = Value;
  static constexpr auto Name = const_name(
      "brazen.core.Stream | brazen.core.ThreadLocalStream | brazen.core.Device | "
      "brazen.core.DeviceType");

  template <class T>
  static constexpr bool can_cast() {
    return true;
  }
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    object = source;
    return source.is_none() || brazen::python::names_stream(source);
  }
  // A missing device is an error, and only this step may throw.
  explicit operator Value() const {
    return {object.is_none() ? std::nullopt : brazen::python::to_stream(object)};
  }

  handle object;
};

template <>
struct type_caster<brazen::Dtype> {
  NB_TYPE_CASTER(brazen::Dtype, const_name("brazen.core.Dtype"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const std::optional<brazen::Dtype> dtype = brazen::python::to_dtype(source);
    value = dtype.value_or(brazen::float32);
    return dtype.has_value();
  }

  static handle from_cpp(brazen::Dtype source, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return brazen::python::dtype_object(source).inc_ref();
  }
};

/// Shapes and axes come from an integer or a sequence of integers, and go back as a tuple.
template <class T, size_t N>
  requires std::is_integral_v<T>
struct type_caster<brazen::SmallVector<T, N>> {
  using Vector = brazen::SmallVector<T, N>;
  NB_TYPE_CASTER(Vector, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    brazen::Shape values;
    if (!brazen::python::to_integers(source, values)) return false;
    for (const int64_t item : values) {
      if (!std::in_range<T>(item)) return false;
    }
    value = Vector(values.begin(), values.end());
    return true;
  }

  static handle from_cpp(const Vector& source, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    const auto count = static_cast<Py_ssize_t>(source.size());
    PyObject* result = PyTuple_New(count);
    for (Py_ssize_t i = 0; result != nullptr && i < count; ++i) {
      PyTuple_SetItem(result, i, PyLong_FromLongLong(source[i]));
    }
    return result;
  }
};

/// None means every axis.
template <>
struct type_caster<brazen::AxisSet> {
  NB_TYPE_CASTER(brazen::AxisSet, const_name("int | collections.abc.Sequence[int]"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (source.is_none()) return true;
    make_caster<brazen::Axes> axes;
    if (!axes.from_python(source, flags, cleanup)) return false;
    value.listed = std::move(axes.value);
    return true;
  }
};

}  // namespace nanobind::detail
