// The `brazen.core` module: start-up, exit, and how evaluation shares the interpreter.

#include <unistd.h>

#include <csignal>
#include <limits>
#include <numbers>
#include <stdexcept>

#include "array/array_object.h"
#include "brazen/eval.h"

namespace brazen::python {
namespace {

/// The release of MLX whose API this module implements.
constexpr const char* kApiLevel = "0.32.5";

constinit const Bindings* last_bindings = nullptr;

// From `_signal`, whose functions run no Python code. They are never freed.
nb::handle signal_handler, default_int_handler;

void* release_interpreter() { return PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr; }

void acquire_interpreter(void* state) {
  // At exit, Python before 3.14 ends a daemon thread that asks for the lock by unwinding its stack,
  // which aborts the process at the first destructor. Parking the thread is what 3.14 does.
  struct ParkIfUnwound {
    ~ParkIfUnwound() {
      while (!returned) pause();
    }
    bool returned = false;
  } park;
  if (state != nullptr) PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  park.returned = true;
}

void run_signal_handlers(void* state) {
  // Only the main thread handles signals, so no other need wait for the lock.
  if (state == nullptr || gettid() != getpid()) return;
  acquire_interpreter(state);
  std::optional<nb::python_error> error;
  if (PyErr_CheckSignals() != 0) error.emplace();
  PyEval_SaveThread();
  if (error) throw std::move(*error);
}

/// Inside a kernel no handler may run, since it might evaluate. So this only does the work of
/// Python's own handler for Ctrl-C, and any other waits for the kernel's end.
void check_for_ctrl_c(void* state) {
  if (state == nullptr || gettid() != getpid()) return;
  acquire_interpreter(state);
  std::optional<nb::python_error> error;
  try {
    const bool is_default = signal_handler(SIGINT).is(default_int_handler);
    if (is_default && PyOS_InterruptOccurred() != 0) {
      PyErr_SetNone(PyExc_KeyboardInterrupt);
      error.emplace();
    }
  } catch (nb::python_error& failure) {
    error.emplace(std::move(failure));
  }
  PyEval_SaveThread();
  if (error) throw std::move(*error);
}

/// A message may quote a variable, a path or a file that is not UTF-8. Python would then raise a
/// UnicodeDecodeError in its place.
void translate_other_encodings(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    const std::string_view bytes = error.what();
    const nb::object text =
        nb::steal(PyUnicode_DecodeUTF8(error.what(), std::ssize(bytes), "backslashreplace"));
    if (!text.is_valid() || nb::cast<std::string_view>(text) == bytes) throw;
    const bool is_argument = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    PyErr_SetObject(is_argument ? PyExc_ValueError : PyExc_RuntimeError, text.ptr());
  }
}

void bind_constants(nb::module_& core) {
  core.attr("__version__") = kApiLevel;
  core.attr("pi") = std::numbers::pi;
  core.attr("e") = std::numbers::e;
  core.attr("euler_gamma") = std::numbers::egamma;
  core.attr("inf") = std::numeric_limits<double>::infinity();
  core.attr("nan") = std::numeric_limits<double>::quiet_NaN();
  core.attr("newaxis") = nb::none();
}

}  // namespace

Bindings::Bindings(void (*bind)(nb::module_&)) noexcept
    : bind_(bind), next_(std::exchange(last_bindings, this)) {}

void Bindings::add_all(nb::module_& core) {
  for (const Bindings* file = last_bindings; file != nullptr; file = file->next_) file->bind_(core);
}

// Python keeps one module for each name in sys.modules, so asking again gives the same one.
nb::module_ submodule(nb::module_& core, const char* name) { return core.def_submodule(name); }

void restore_current_error() noexcept {
  // nanobind translates exceptions only on the way out of a bound function.
  try {
    const std::exception_ptr error = std::current_exception();
    nb::cpp_function([&error] { std::rethrow_exception(error); })();
  } catch (nb::python_error& translated) {
    translated.restore();
  }
}

}  // namespace brazen::python

NB_MODULE(core, core) {
  using namespace brazen::python;
  core.doc() = "Lazy arrays, the ops on them, and transforms of functions.";
  // Programs keep arrays in globals and daemon threads until the very end, which is no leak.
  nb::set_leak_warnings(false);
  nb::set_implicit_cast_warnings(false);  // `device == 1` is false, not suspect.

  nb::register_exception_translator(translate_other_encodings);
  bind_constants(core);
  bind_dtypes(core);
  bind_devices(core);
  bind_array(core);
  Bindings::add_all(core);

  const nb::module_ signals = nb::module_::import_("_signal");
  signal_handler = nb::getattr(signals, "getsignal").release();
  default_int_handler = nb::getattr(signals, "default_int_handler").release();
  brazen::set_eval_hooks(
      {release_interpreter, acquire_interpreter, run_signal_handlers, check_for_ctrl_c});
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { brazen::wind_down(); }));
}
