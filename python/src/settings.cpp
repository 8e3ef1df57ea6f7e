// Settings of the whole process: print options, and the `config` submodule.

#include <charconv>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "bind.h"
#include "brazen/print.h"

namespace brazen::python {
namespace {

struct PrintOptionsContext {
  PrintOptions inner;
  PrintOptions outer;
};

void bind_print_options(nb::module_& core) {
  const auto precision = "precision"_a = PrintOptions{}.precision;
  nb::class_<PrintOptions>(core, "PrintOptions", "How arrays are printed.")
      .def(nb::init<int>(), precision)
      .def_rw("precision", &PrintOptions::precision,
              "Digits after the point. A negative number means six significant digits.");
  nb::class_<PrintOptionsContext>(core, "_PrintOptionsContext")
      .def("__enter__",
           [](nb::pointer_and_handle<PrintOptionsContext> self) {
             self.p->outer = get_printoptions();
             set_printoptions(self.p->inner);
             return nb::borrow(self.h);
           })
      .def("__exit__", [](const PrintOptionsContext& self, const nb::args& /*error*/) {
        set_printoptions(self.outer);
      });

  core.def("get_printoptions", get_printoptions, "The print options in force.");
  core.def(
      "set_printoptions", [](int digits) { set_printoptions({digits}); }, precision,
      "Set how many digits after the point are printed.");
  core.def(
      "printoptions", [](int digits) { return PrintOptionsContext{{digits}, {}}; }, precision,
      "Set the print options in a `with` block.");
}

/// An empty value leaves the name to the environment.
using Settings = std::map<std::string, std::optional<int>>;

Settings settings;  // The interpreter's lock guards it.

int get_setting(const std::string& name, int default_value) {
  if (const auto found = settings.find(name); found != settings.end() && found->second) {
    return *found->second;
  }
  const char* text = std::getenv(name.c_str());
  if (text == nullptr) return default_value;
  int value = 0;
  const char* last = text + std::string_view(text).size();
  if (const auto read = std::from_chars(text, last, value);
      read.ec != std::errc{} || read.ptr != last) {
    throw std::invalid_argument("[config.get] The variable " + name + " is not an integer.");
  }
  return value;
}

struct ScopedUpdate {
  /// Swaps its values with those in force, so a second call undoes the first.
  void exchange() {
    for (auto& [name, value] : values) std::swap(settings[name], value);
  }

  Settings values;
};

ScopedUpdate scoped_update(const nb::kwargs& configs) {
  ScopedUpdate update;
  for (const auto [name, given] : configs) {
    int value = 0;
    if (!nb::try_cast(given, value)) throw nb::next_overload();
    update.values[nb::cast<std::string>(name)] = value;
  }
  return update;
}

void bind_config(nb::module_& core) {
  nb::module_ config = submodule(core, "config");
  config.doc() = "Integer settings of the whole process, by name.";
  nb::class_<ScopedUpdate>(config, "ScopedUpdate", "Changes settings in a `with` block.")
      .def("__enter__",
           [](nb::pointer_and_handle<ScopedUpdate> self) {
             self.p->exchange();
             return nb::borrow(self.h);
           })
      .def("__exit__", [](ScopedUpdate& self, const nb::args& /*error*/) { self.exchange(); });
  config.def("get", get_setting, "name"_a, "default_value"_a,
             "A setting, or else the environment variable of that name, or else the default.");
  config.def(
      "update", [](const std::string& name, int value) { settings[name] = value; }, "name"_a,
      "value"_a, "Change a setting.");
  config.def("scoped_update", scoped_update, "configs"_a, "Change settings in a `with` block.");
}

const Bindings kPrintOptions(bind_print_options);
const Bindings kConfig(bind_config);

}  // namespace
}  // namespace brazen::python
