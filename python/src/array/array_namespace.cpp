// How libraries that follow the Python array API standard find and inspect this module.

#include <stdexcept>

#include "bind.h"

namespace brazen::python {
namespace {

constexpr std::string_view kStandardVersion = "2025.12";

struct NamespaceInfo {};

nb::module_ this_module() { return nb::module_::import_("brazen.core"); }

nb::module_ namespace_of(const array& /*self*/, const std::optional<std::string>& version) {
  if (version && *version != kStandardVersion) {
    throw std::invalid_argument("[__array_namespace__] Only version " +
                                std::string(kStandardVersion) + " is offered, not " + *version +
                                ".");
  }
  return this_module();
}

nb::dict capabilities(const NamespaceInfo& /*self*/) {
  nb::dict result;
  result["boolean indexing"] = true;
  result["data-dependent shapes"] = true;
  result["max dimensions"] = kMaxDims;
  return result;
}

nb::dict default_dtypes(const NamespaceInfo& /*self*/, std::optional<Device> /*device*/) {
  nb::dict result;
  result["real floating"] = float32;
  result["complex floating"] = complex64;
  result["integral"] = int32;
  result["indexing"] = int32;
  return result;
}

nb::tuple devices(const NamespaceInfo& /*self*/) {
  nb::list result;
  for (const DeviceType type : {DeviceType::cpu, DeviceType::gpu}) {
    for (int index = 0; index < device_count(type); ++index) result.append(Device(type, index));
  }
  return nb::tuple(result);
}

nb::dict dtypes(const NamespaceInfo& /*self*/, std::optional<Device> /*device*/, nb::handle kind) {
  nb::dict result;
  for (int number = 0; number < kDtypeCount; ++number) {
    const auto dtype = static_cast<Dtype>(number);
    if (is_half(dtype)) continue;  // The standard has no such types.
    if (kind.is_none() || nb::cast<bool>(this_module().attr("isdtype")(dtype, kind))) {
      result[nb::cast(name_of(dtype))] = dtype;
    }
  }
  return result;
}

void bind_array_namespace(nb::module_& core) {
  core.attr("__array_api_version__") = kStandardVersion;
  array_class().def("__array_namespace__", namespace_of, "api_version"_a = nb::none());
  nb::class_<NamespaceInfo>(core, "__array_namespace_info__", "What this module supports.")
      .def(nb::init<>())
      .def("capabilities", capabilities, "Which optional parts of the standard are offered.")
      .def(
          "default_device", [](const NamespaceInfo& /*self*/) { return default_device(); },
          "The device that ops run on unless told otherwise.")
      .def("default_dtypes", default_dtypes, nb::kw_only(), "device"_a = nb::none(),
           "The default dtype of each kind.")
      .def("devices", devices, "The devices that ops can run on.")
      .def("dtypes", dtypes, nb::kw_only(), "device"_a = nb::none(), "kind"_a = nb::none(),
           "The standard's dtypes by name, or those of one kind.");
}

const Bindings kArrayNamespace(bind_array_namespace);

}  // namespace
}  // namespace brazen::python
