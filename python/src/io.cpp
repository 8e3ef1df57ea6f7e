// Loading and saving files.

#include "brazen/io.h"

#include <memory>
#include <stdexcept>
#include <system_error>

#include "array/array_object.h"
#include "brazen/mapping.h"
#include "io_files.h"

namespace brazen::python {
namespace {

// Only so that a list that holds itself cannot overflow the stack. The library's limit is lower.
constexpr int kMaxListDepth = 100;

// Bytes that are not UTF-8 become lone surrogates, and turn back into the same bytes when saved.
constexpr const char* kKeepBytes = "surrogateescape";

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object to_python(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kKeepBytes));
}
nb::object to_python(const array& value) { return nb::cast(value); }
nb::object to_python(const GgufValue& value);

template <class T>
nb::object to_python(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(to_python(item));
  return list;
}

template <class T>
nb::object to_python(const std::map<std::string, T>& items) {
  nb::dict dict;
  for (const auto& [key, value] : items) dict[to_python(key)] = to_python(value);
  return dict;
}

nb::object to_python(const GgufValue& value) {
  return std::visit([](const auto& held) { return to_python(held); }, value.value);
}

std::string to_bytes(nb::handle text) {
  const nb::bytes encoded(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", kKeepBytes)));
  return {encoded.c_str(), encoded.size()};
}

/// Converts a dict with str keys. `convert` gives nothing for a value that is not `wanted`.
template <class Error, class T>
std::map<std::string, T> from_dict(const std::string& op, const std::optional<nb::dict>& dict,
                                   std::optional<T> (*convert)(nb::handle), const char* wanted) {
  std::map<std::string, T> result;
  if (!dict) return result;
  for (const auto [key, value] : *dict) {
    std::optional<T> converted = convert(value);
    if (!nb::isinstance<nb::str>(key) || !converted) {
      throw Error("[" + op + "] Each key must be a str and each value " + wanted + ", but " +
                  nb::repr(key).c_str() + " has a " + nb::inst_name(value).c_str() + ".");
    }
    if (!result.emplace(to_bytes(key), std::move(*converted)).second) {
      throw Error("[" + op + "] " + nb::repr(key).c_str() + " and another key have equal bytes.");
    }
  }
  return result;
}

std::optional<std::string> to_text(nb::handle object) {
  return nb::isinstance<nb::str>(object) ? std::optional(to_bytes(object)) : std::nullopt;
}

OptionalArray to_own_array(nb::handle object) {
  const array* held = as_array(object);
  return held != nullptr ? OptionalArray(*held) : std::nullopt;
}

std::optional<GgufValue> to_gguf_value(nb::handle object, int depth) {
  if (OptionalArray held = to_own_array(object)) return GgufValue{std::move(*held)};
  if (std::optional<std::string> text = to_text(object)) return GgufValue{std::move(*text)};
  const bool is_list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
  if (!is_list || depth == kMaxListDepth) return std::nullopt;
  std::vector<std::string> strings;
  std::vector<GgufValue> lists;
  for (const nb::handle item : object) {
    if (std::optional<std::string> text = to_text(item)) {
      strings.push_back(std::move(*text));
    } else if (std::optional<GgufValue> inner = to_gguf_value(item, depth + 1)) {
      lists.push_back(std::move(*inner));
    } else {
      return std::nullopt;
    }
  }
  if (lists.empty()) return GgufValue{std::move(strings)};
  return strings.empty() ? std::optional(GgufValue{std::move(lists)}) : std::nullopt;
}

NamedArrays to_named_arrays(const std::string& op, const nb::dict& arrays) {
  return from_dict<std::runtime_error>(op, arrays, to_own_array, "an array");
}

NamedStrings to_named_strings(const std::string& op, const std::optional<nb::dict>& strings) {
  return from_dict<std::invalid_argument>(op, strings, to_text, "a str");
}

std::string format_from_extension(const std::optional<std::string>& name) {
  const size_t dot = name ? name->find_last_of("./") : std::string::npos;
  if (!name || dot == std::string::npos || (*name)[dot] != '.') {
    throw std::invalid_argument(
        "[load] The file has no extension to tell its format by, so give `format`. A folder cannot "
        "be loaded; name a file in it.");
  }
  return name->substr(dot + 1);
}

AnyResult load(nb::handle file, const std::optional<std::string>& given_format,
               bool return_metadata, bool packed) {
  InputArgument input("load", file);
  const std::string format = given_format ? *given_format : format_from_extension(input.name());
  const auto contents = [&](const auto& loaded) -> nb::object {
    if (!return_metadata) return to_python(loaded.arrays);
    return nb::make_tuple(to_python(loaded.arrays), to_python(loaded.metadata));
  };
  if (format == "gguf") return contents(load_gguf(input.get(), packed));
  if (format != "safetensors" && format != "npy" && format != "npz") {
    throw std::invalid_argument(std::string("[load] The format ") +
                                nb::repr(to_python(format)).c_str() +
                                " is none of npy, npz, safetensors and gguf.");
  }
  if (packed) throw std::invalid_argument("[load] `packed` is for GGUF files only.");
  if (format == "safetensors") return contents(load_safetensors(input.get()));
  if (return_metadata)
    throw std::invalid_argument("[load] An " + format + " file has no metadata.");
  return format == "npy" ? to_python(load_npy(input.get())) : to_python(load_npz(input.get()));
}

void save_archive(bool compressed, const nb::tuple& args, nb::handle kwargs) {
  const std::string op = compressed ? "savez_compressed" : "savez";
  nb::dict named;
  if (kwargs.is_valid()) named.update(kwargs);
  if (args.empty() && !named.contains("file")) {
    throw nb::type_error((op + "() needs the argument 'file'.").c_str());
  }
  const nb::object file = args.empty() ? named.attr("pop")("file") : nb::object(args[0]);
  for (size_t i = 1; i < args.size(); ++i) {
    const std::string name = "arr_" + std::to_string(i - 1);
    if (named.contains(name.c_str())) {
      throw std::invalid_argument(
          std::string("[").append(op).append("] An unnamed array takes the name " + name + "."));
    }
    named[name.c_str()] = args[i];
  }
  const NamedArrays arrays = to_named_arrays(op, named);
  OutputArgument output(op, file);
  try {
    compressed ? savez_compressed(output.get(), arrays) : savez(output.get(), arrays);
  } catch (const std::system_error& error) {
    // Programs expect OSError and its subclasses from these two, and RuntimeError from the others.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
    throw nb::python_error();
  }
}

/// These go around nanobind, which takes 1,024 keywords at most. A model may have more weights.
template <bool kCompressed>
PyMethodDef archive_function(const char* name, const char* doc) noexcept {
  const PyCFunctionWithKeywords call = [](PyObject* /*module*/, PyObject* args, PyObject* kwargs) {
    return guarded([&] {
      save_archive(kCompressed, nb::borrow<nb::tuple>(args), kwargs);
      return nb::none().release().ptr();
    });
  };
  // The flags tell Python the real type. Only `void (*)()` converts to any other without a warning.
  const auto erased = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call));
  return {name, erased, METH_VARARGS | METH_KEYWORDS, doc};
}

PyMethodDef archive_functions[] = {
    archive_function<false>(
        "savez",
        "savez(file, *args, **kwargs)\n--\n\n"
        "Save arrays as an npz file. Those without a keyword are named arr_0, arr_1 and so on."),
    archive_function<true>("savez_compressed",
                           "savez_compressed(file, *args, **kwargs)\n--\n\n"
                           "Save arrays as `savez` does, and compress them."),
    {},
};

/// A stack, since one object can be entered inside itself.
struct MappedFilesContext {
  std::vector<std::shared_ptr<MappedFiles>> scopes;
};

void bind_mapping(nb::module_& core) {
  nb::class_<MappedFilesContext>(core, "_MappedFilesContext")
      .def("__enter__",
           [](MappedFilesContext& self) { self.scopes.push_back(std::make_shared<MappedFiles>()); })
      .def("__exit__", [](MappedFilesContext& self, const nb::args& /*error*/) {
        if (!self.scopes.empty()) self.scopes.pop_back();
      });
  core.def(
      "mapped_files", [] { return MappedFilesContext(); },
      "In a `with` block, `load` maps files rather than reading them. Using such an array after "
      "its file has been changed in place ends the process.");
  core.def("get_mapped_memory", get_mapped_memory,
           "The bytes of arrays that are mapped from files.");
}

void bind_io(nb::module_& core) {
  core.def(
      "load",
      [](nb::handle file, const std::optional<std::string>& format, bool return_metadata,
         StreamArgument on, bool packed) {
        const StreamScope scope(on.stream);
        return load(file, format, return_metadata, packed);
      },
      "file"_a, "format"_a = nb::none(), "return_metadata"_a = false, nb::kw_only(),
      "stream"_a = nb::none(), "packed"_a = false,
      "Load an npy, npz, safetensors or GGUF file. `packed` keeps GGUF blocks as they are stored.");
  core.def(
      "gguf_tensor_types",
      [](nb::handle file) -> nb::typed<nb::object, nb::typed<nb::dict, nb::str, nb::str>> {
        return to_python(gguf_tensor_types(InputArgument("gguf_tensor_types", file).get()));
      },
      "file"_a, "The type of each tensor in a GGUF file, such as 'f16' or 'q4_k'.");

  core.def(
      "save",
      [](nb::handle file, const array& arr) { save(OutputArgument("save", file).get(), arr); },
      "file"_a, "arr"_a, "Save one array as an npy file.");
  if (PyModule_AddFunctions(core.ptr(), archive_functions) != 0) throw nb::python_error();
  core.def(
      "save_safetensors",
      [](nb::handle file, const nb::dict& arrays, const std::optional<nb::dict>& metadata) {
        const std::string op = "save_safetensors";
        save_safetensors(OutputArgument(op, file).get(), to_named_arrays(op, arrays),
                         to_named_strings(op, metadata));
      },
      "file"_a, "arrays"_a, "metadata"_a = nb::none(),
      "Save named arrays, and strings as metadata, as a safetensors file.");
  core.def(
      "save_gguf",
      [](nb::handle file, const nb::dict& arrays, const std::optional<nb::dict>& metadata,
         const std::optional<nb::dict>& types) {
        const std::string op = "save_gguf";
        const GgufMetadata values = from_dict<std::runtime_error>(
            op, metadata, +[](nb::handle value) { return to_gguf_value(value, 0); },
            "an array, a str, a list of str or a list of lists");
        save_gguf(OutputArgument(op, file).get(), to_named_arrays(op, arrays), values,
                  to_named_strings(op, types));
      },
      "file"_a, "arrays"_a, "metadata"_a = nb::none(), nb::kw_only(), "types"_a = nb::none(),
      "Save named arrays and metadata as a GGUF file. `types` names each packed array's block "
      "type.");
}

const Bindings kFiles(bind_io);
const Bindings kMapping(bind_mapping);

}  // namespace
}  // namespace brazen::python
