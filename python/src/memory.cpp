// Memory figures and limits, and the `metal` submodule that programs probe for them.

#include "brazen/memory.h"

#include <algorithm>
#include <stdexcept>
#include <unordered_set>

#include "bind.h"
#include "brazen/storage.h"

namespace brazen::python {
namespace {

/// Nothing is wired on Linux. Programs set this limit and later restore what they were given.
int64_t remember_wired_limit(int64_t bytes) {
  static int64_t limit = 0;  // The interpreter's lock guards it.
  return std::exchange(limit, bytes);
}

template <int64_t (*kSet)(int64_t)>
int64_t set_limit(uint64_t bytes) {
  return kSet(static_cast<int64_t>(std::min<uint64_t>(bytes, INT64_MAX)));
}

int64_t buffer_size_of_trees(const nb::args& trees) {
  Arrays arrays;
  std::vector<PyObject*> pending = {trees.ptr()};
  std::unordered_set<PyObject*> seen;
  while (!pending.empty()) {
    PyObject* item = pending.back();
    pending.pop_back();
    if (!seen.insert(item).second) continue;
    if (const array* a = as_array(item)) {
      arrays.push_back(*a);
    } else if (PyList_Check(item) || PyTuple_Check(item)) {
      PyObject** items = PySequence_Fast_ITEMS(item);
      pending.insert(pending.end(), items, items + PySequence_Fast_GET_SIZE(item));
    } else if (PyDict_Check(item)) {
      for (const auto [key, value] : nb::borrow<nb::dict>(item)) pending.push_back(value.ptr());
    }
  }
  return get_array_buffer_size(arrays);
}

void warn_of_old_name(const char* name) {
  if (PyErr_WarnFormat(PyExc_DeprecationWarning, 1, "metal.%s is deprecated; use %s instead.", name,
                       name) != 0) {
    throw nb::python_error();
  }
}

/// Defines a function, and its deprecated twin in `metal`.
template <class Result, class... Args, class... Names>
void def_with_old_name(nb::module_& core, const char* name, Result (*function)(Args...),
                       const char* doc, const Names&... names) {
  core.def(name, function, names..., doc);
  const auto old = [name, function](Args... args) {
    warn_of_old_name(name);
    return function(args...);
  };
  submodule(core, "metal").def(name, old, names..., "Deprecated: use the function in `core`.");
}

[[noreturn]] void refuse_capture() {
  throw std::runtime_error("[metal] There is no Metal device, so there is nothing to capture.");
}

void bind_gpu_probes(nb::module_& core) {
  nb::module_ metal = submodule(core, "metal");
  metal.doc() = "Answers programs that probe for Metal, which Brazen does not have.";
  metal.def("is_available", [] { return false; }, "False, since Metal needs macOS.");
  metal.def("is_nax_available", [] { return false; }, "False, since Metal needs macOS.");
  metal.def(
      "device_info",
      [] {
        warn_of_old_name("device_info");
        return nb::dict();
      },
      "Deprecated: use the function in `core`. This one is empty, as there is no Metal device.");
  metal.def(
      "start_capture", [](const std::string& /*path*/) { refuse_capture(); }, "path"_a,
      "Raises, since Metal needs macOS.");
  metal.def("stop_capture", [] { refuse_capture(); }, "Raises, since Metal needs macOS.");
}

void bind_memory(nb::module_& core) {
  def_with_old_name(core, "get_active_memory", get_active_memory,
                    "Bytes that arrays and running kernels hold.");
  def_with_old_name(core, "get_peak_memory", get_peak_memory,
                    "The most bytes that were active since the start or the last reset.");
  def_with_old_name(core, "reset_peak_memory", reset_peak_memory, "Start the peak figure afresh.");
  def_with_old_name(core, "get_cache_memory", get_cache_memory,
                    "Bytes that were freed and are kept for reuse.");
  def_with_old_name(core, "clear_cache", clear_cache, "Give the cached bytes back to the system.");
  def_with_old_name(core, "set_cache_limit", set_limit<set_cache_limit>,
                    "Bound the cache in bytes, and return the previous bound.", "limit"_a);
  def_with_old_name(core, "set_memory_limit", set_limit<set_memory_limit>,
                    "Set the bytes above which the cache is given back; return the previous limit.",
                    "limit"_a);
  def_with_old_name(core, "set_wired_limit", set_limit<remember_wired_limit>,
                    "Remember a limit, which has no effect, and return the previous one.",
                    "limit"_a);
  core.def("get_memory_limit", get_memory_limit, "The bytes above which the cache is given back.");
  core.def("get_array_buffer_size", buffer_size_of_trees, "args"_a,
           "The bytes that the evaluated arrays in these trees keep alive, each counted once.");
  bind_gpu_probes(core);
}

const Bindings kMemory(bind_memory);

}  // namespace
}  // namespace brazen::python
