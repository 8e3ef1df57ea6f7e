// Dtypes, their categories and limits, and the promotion queries.

#include <stdexcept>

#include "array/array_object.h"

namespace brazen::python {
namespace {

struct DtypeObject {
  Dtype dtype;
};

constinit PyTypeObject* dtype_type = nullptr;
constinit PyObject* dtype_objects[kDtypeCount] = {};

/// The name in the module.
std::string attribute_of(Dtype dtype) {
  return dtype == bool_ ? "bool_" : std::string(name_of(dtype));
}

Dtype dtype_of_argument(const char* op, nb::handle object) {
  if (const array* a = as_array(object)) return a->dtype();
  if (const std::optional<Dtype> dtype = to_dtype(object)) return *dtype;
  throw std::invalid_argument(std::string("[") + op + "] Expected an array or a dtype, not " +
                              type_name_of(object) + ".");
}

constexpr unsigned mask_of(Dtype dtype) { return 1U << static_cast<unsigned>(dtype); }
constexpr unsigned mask_of(DtypeCategory category) { return static_cast<unsigned>(category); }

/// The array API's names for sets of dtypes.
constexpr std::pair<std::string_view, unsigned> kKinds[] = {
    {"bool", mask_of(bool_)},
    {"signed integer", mask_of(DtypeCategory::signedinteger)},
    {"unsigned integer", mask_of(DtypeCategory::unsignedinteger)},
    {"integral", mask_of(DtypeCategory::integer)},
    {"real floating", mask_of(DtypeCategory::floating)},
    {"complex floating", mask_of(DtypeCategory::complexfloating)},
    {"numeric", mask_of(DtypeCategory::number)},
};

unsigned mask_of_kind(nb::handle kind) {
  if (const std::optional<Dtype> dtype = to_dtype(kind)) return mask_of(*dtype);
  std::string_view given;
  nb::try_cast(kind, given);
  for (const auto& [name, mask] : kKinds) {
    if (name == given) return mask;
  }
  throw std::invalid_argument(
      "[isdtype] A kind is a dtype or a name such as 'integral' or 'real floating', not " +
      std::string(nb::repr(kind).c_str()) + ".");
}

bool is_dtype_of_kind(Dtype dtype, nb::handle kinds) {
  if (!nb::isinstance<nb::tuple>(kinds)) return (mask_of_kind(kinds) & mask_of(dtype)) != 0;
  unsigned mask = 0;
  for (const nb::handle kind : kinds) mask |= mask_of_kind(kind);
  return (mask & mask_of(dtype)) != 0;
}

DtypeCategory to_category(nb::handle object) {
  auto category = DtypeCategory::generic;
  if (nb::try_cast(object, category, /*convert=*/false)) return category;
  throw std::invalid_argument("[issubdtype] Expected a dtype or a dtype category, not " +
                              type_name_of(object) + ".");
}

bool is_subdtype(nb::handle part, nb::handle whole) {
  const std::optional<Dtype> dtype = to_dtype(part);
  const unsigned mask = dtype ? mask_of(*dtype) : mask_of(to_category(part));
  if (const std::optional<Dtype> single = to_dtype(whole)) return dtype == single;
  return (mask & ~mask_of(to_category(whole))) == 0;
}

Dtype result_type(const nb::args& arguments) {
  if (arguments.empty()) throw std::invalid_argument("[result_type] Needs an array or a dtype.");
  Dtype result = bool_;
  for (const nb::handle argument : arguments) {
    result = promote_types(result, dtype_of_argument("result_type", argument));
  }
  return result;
}

template <class Limits>
nb::class_<Limits> bind_limits(nb::module_& core, const char* name, const char* format,
                               const char* doc) {
  nb::class_<Limits> type(core, name, doc);
  type.def(nb::init<Dtype>())
      .def("__init__", [](Limits* self, const array& a) { new (self) Limits(a.dtype()); })
      .def_ro("dtype", &Limits::dtype, "The dtype that is described.")
      .def_ro("bits", &Limits::bits, "Bits in one number.")
      .def_ro("min", &Limits::min, "The lowest finite value.")
      .def_ro("max", &Limits::max, "The highest finite value.")
      .def("__repr__", [format](const Limits& limits) {
        return nb::str(format).format(limits.min, limits.max, name_of(limits.dtype));
      });
  return type;
}

void bind_dtype_objects(nb::module_& core) {
  nb::class_<DtypeObject> type(core, "Dtype", nb::is_final(), "The type of an array's elements.");
  dtype_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  // There is one object for each dtype, so identity is equality, and a pickle is just its name.
  type.def_prop_ro(
          "size", [](const DtypeObject& self) { return size_of(self.dtype); },
          "Bytes in one element.")
      .def("__hash__", [](const DtypeObject& self) { return static_cast<int>(self.dtype); })
      .def("__reduce__", [](const DtypeObject& self) { return attribute_of(self.dtype); })
      // Programs parse this text and write it into checkpoints, so it is MLX's.
      .def("__repr__",
           [](const DtypeObject& self) { return "mlx.core." + std::string(name_of(self.dtype)); });

  for (int number = 0; number < kDtypeCount; ++number) {
    const auto dtype = static_cast<Dtype>(number);
    dtype_objects[number] = nb::cast(DtypeObject{dtype}).release().ptr();
    core.attr(attribute_of(dtype).c_str()) = dtype_object(dtype);
  }
}

}  // namespace

std::optional<Dtype> to_dtype(nb::handle object) noexcept {
  if (Py_TYPE(object.ptr()) != dtype_type || !nb::inst_ready(object)) return std::nullopt;
  return nb::inst_ptr<DtypeObject>(object)->dtype;
}

nb::handle dtype_object(Dtype dtype) noexcept { return dtype_objects[static_cast<int>(dtype)]; }

void bind_dtypes(nb::module_& core) {
  bind_dtype_objects(core);
  nb::enum_<DtypeCategory>(core, "DtypeCategory", "A set of dtypes, for `issubdtype`.")
      .value("complexfloating", DtypeCategory::complexfloating)
      .value("floating", DtypeCategory::floating)
      .value("inexact", DtypeCategory::inexact)
      .value("signedinteger", DtypeCategory::signedinteger)
      .value("unsignedinteger", DtypeCategory::unsignedinteger)
      .value("integer", DtypeCategory::integer)
      .value("number", DtypeCategory::number)
      .value("generic", DtypeCategory::generic)
      .export_values();

  bind_limits<finfo>(core, "finfo", "finfo(min={:g}, max={:g}, dtype={})",
                     "The range and precision of a floating dtype.")
      .def_ro("eps", &finfo::eps, "The gap between 1 and the next value.")
      .def_ro("smallest_normal", &finfo::smallest_normal,
              "The least positive value with full precision.");
  bind_limits<iinfo>(core, "iinfo", "iinfo(min={}, max={}, dtype={})",
                     "The range of an integer dtype.");

  core.def("issubdtype", is_subdtype, "arg1"_a, "arg2"_a,
           "Whether a dtype or a category lies within another.");
  core.def("isdtype", is_dtype_of_kind, "dtype"_a, "kind"_a,
           "Whether a dtype is of a kind, such as 'integral', or of any in a tuple.");
  core.def("result_type", result_type, "arrays_and_dtypes"_a,
           "The dtype of an operation among these.");
  core.def(
      "can_cast",
      [](nb::handle from, Dtype to) {
        return promote_types(dtype_of_argument("can_cast", from), to) == to;
      },
      "from_"_a, "to"_a, "Whether promotion turns the first dtype into the second.");
}

}  // namespace brazen::python
