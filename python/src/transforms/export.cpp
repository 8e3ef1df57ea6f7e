#include "brazen/export.h"

#include <nanobind/stl/map.h>

#include "io_files.h"
#include "transforms/transformed.h"

namespace brazen::python {
namespace {

struct Arguments {
  Arrays positional;
  NamedArrays named;
};

/// Arguments come as they would to the function, or as one tuple, one dict, or both.
Arguments read_arguments(const char* op, const nb::args& args, const nb::kwargs& kwargs) {
  nb::list positional(args);
  nb::object named = kwargs;
  if (kwargs.empty() && !args.empty() && PyDict_Check(args[args.size() - 1].ptr())) {
    named = positional.attr("pop")();
  }
  if (positional.size() == 1 && is_list_or_tuple(positional[0]))
    positional = nb::list(positional[0]);
  Arguments result;
  if (!nb::try_cast(positional, result.positional, false) ||
      !nb::try_cast(named, result.named, false)) {
    refuse(op, "The arguments must be arrays, or one tuple and one dict of arrays.");
  }
  return result;
}

KeywordFunction from_python(const nb::callable& function) {
  return [function](const Arrays& args, const NamedArrays& kwargs) {
    const nb::object result = function(*nb::cast(args), **nb::cast(kwargs));
    if (const array* single = as_array(result)) return Arrays{*single};
    Arrays outputs;
    if (!is_list_or_tuple(result) || !nb::try_cast(result, outputs, false)) {
      refuse("export_function", "The function must return an array, or a tuple or list of arrays.");
    }
    return outputs;
  };
}

std::string required_path(nb::handle file) {
  const std::optional<std::string> path = to_path(file);
  if (!path)
    refuse("export_function",
           std::string("Expected a path, but got ") + nb::inst_name(file).c_str() + ".");
  return *path;
}

/// Hands a callback one dict for each part of a graph.
void report(nb::handle callback, const GraphListing& graph, const NamedArrays& named) {
  const auto describe = [](const std::vector<GraphListing::Value>& values) {
    nb::list items;
    for (const auto& value : values)
      items.append(nb::make_tuple(value.name, value.shape, value.dtype));
    return items;
  };
  const nb::object dict = nb::borrow(reinterpret_cast<PyObject*>(&PyDict_Type));
  nb::list keywords;
  auto input = graph.inputs.end() - std::ssize(named);
  for (const auto& entry : named) keywords.append(nb::make_tuple(entry.first, (input++)->name));

  callback(dict("type"_a = "inputs", "inputs"_a = describe(graph.inputs)));
  callback(dict("type"_a = "keyword_inputs", "keywords"_a = keywords));
  callback(dict("type"_a = "outputs", "outputs"_a = describe(graph.outputs)));
  callback(dict("type"_a = "constants",
                "constants"_a = nb::list(nb::cast(graph.constants).attr("items")())));
  for (const GraphListing::Step& step : graph.steps) {
    callback(dict("type"_a = "primitive", "name"_a = step.op, "inputs"_a = describe(step.inputs),
                  "outputs"_a = describe(step.outputs), "arguments"_a = step.parameters));
  }
}

void export_to(nb::handle target, const nb::callable& function, const nb::args& args,
               bool shapeless, const std::optional<std::string>& metadata,
               const nb::kwargs& kwargs) {
  const auto [positional, named] = read_arguments("export_function", args, kwargs);
  const RuleKeeper keeper;
  if (PyCallable_Check(target.ptr()) != 0) {
    return report(target, list_function(from_python(function), positional, named), named);
  }
  export_function(required_path(target), from_python(function), positional, named, shapeless,
                  metadata.value_or(""));
}

nb::any import_from(nb::handle file, bool return_metadata) {
  const ImportedFunction imported = import_function(InputArgument("import_function", file).get());
  const nb::object function =
      nb::cpp_function([imported](const nb::args& args, const nb::kwargs& kwargs) {
        const Arguments arguments = read_arguments("import_function", args, kwargs);
        return to_tuple(imported(arguments.positional, arguments.named));
      });
  if (!return_metadata) return nb::borrow<nb::any>(function);
  return nb::borrow<nb::any>(nb::make_tuple(function, imported.metadata()));
}

/// Collects a file's bytes, for a file object that takes text.
struct TextWriter : Writer {
  void write(const void* data, int64_t bytes) override {
    text.append(static_cast<const char*>(data), bytes);
  }
  std::string text;
};

void draw_to(nb::handle file, const nb::args& args, const nb::kwargs& kwargs) {
  Arrays outputs = tree_arrays(nb::make_tuple(args, kwargs));
  NamedArrays named;
  for (const auto [name, value] : kwargs) {
    if (const array* a = as_array(value)) named.emplace(nb::cast<std::string>(name), *a);
  }
  if (const std::optional<std::string> path = to_path(file))
    return export_to_dot(*path, outputs, named);
  if (!nb::hasattr(file, "write"))
    refuse("export_to_dot", "The file must be a path or a text file object.");
  TextWriter writer;
  export_to_dot(writer, outputs, named);
  file.attr("write")(writer.text);
}

void bind_export(nb::module_& core) {
  nb::class_<FunctionExporter>(core, "FunctionExporter",
                               "Saves a function's graph for each call that it gets.")
      .def("__call__",
           [](FunctionExporter& self, const nb::args& args, const nb::kwargs& kwargs) {
             const Arguments arguments = read_arguments("export_function", args, kwargs);
             const RuleKeeper keeper;
             self(arguments.positional, arguments.named);
           })
      .def("close", &FunctionExporter::close, "Lets go of the function.")
      .def("__enter__",
           [](nb::pointer_and_handle<FunctionExporter> self) {
             return nb::borrow<nb::typed<nb::object, FunctionExporter>>(self.h);
           })
      .def(
          "__exit__",
          [](FunctionExporter& self, nb::handle, nb::handle, nb::handle) { self.close(); },
          "exc_type"_a = nb::none(), "exc_value"_a = nb::none(), "traceback"_a = nb::none());
  core.def(
      "exporter",
      [](nb::handle file, const nb::callable& function, bool shapeless,
         const std::optional<std::string>& metadata) {
        return FunctionExporter(required_path(file), from_python(function), shapeless,
                                metadata.value_or(""));
      },
      "file"_a, "fun"_a, nb::kw_only(), "shapeless"_a = false, "metadata"_a = nb::none(),
      "An exporter that saves several graphs of `fun`, which share their constants, in one file.");
  core.def("export_function", export_to, "file_or_callback"_a, "fun"_a, "args"_a,
           "shapeless"_a = false, "metadata"_a = nb::none(), "kwargs"_a,
           "Saves the graph that `fun` builds for these arguments, or describes it to a callback.");
  core.def("import_function", import_from, "file"_a, "return_metadata"_a = false,
           "Loads an exported function, which returns a tuple of arrays.");
  core.def("export_to_dot", draw_to, "file"_a, "args"_a, "kwargs"_a,
           "Writes the graph of the arrays for Graphviz. Keywords name their arrays.");
}

const Bindings kExport(bind_export);

}  // namespace
}  // namespace brazen::python
