// Devices and streams.

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <map>
#include <memory>

#include "array/array_object.h"
#include "brazen/eval.h"
#include "brazen/print.h"

namespace brazen::python {
namespace {

/// Stands for a different stream on each thread.
struct ThreadLocalStream {
  friend bool operator==(const ThreadLocalStream&, const ThreadLocalStream&) = default;

  int index;
  Device device;
};

/// The calling thread's stream for each ThreadLocalStream that it has used.
thread_local std::map<int, Stream> thread_streams;

Stream resolve(const ThreadLocalStream& name) {
  const auto found = thread_streams.find(name.index);
  if (found != thread_streams.end()) return found->second;
  return thread_streams[name.index] = new_stream(name.device);
}

ThreadLocalStream new_thread_local_stream(Device device) {
  static int count = 0;    // The interpreter's lock guards it.
  default_stream(device);  // Throws if the device is missing.
  return {count++, device};
}

/// A `with` block in which a stream and its device are the defaults.
class StreamContext {
 public:
  explicit StreamContext(StreamArgument argument) : stream_(*argument.stream) {}

  void enter() { scopes_.push_back(std::make_shared<StreamScope>(stream_)); }
  void leave() {
    if (!scopes_.empty()) scopes_.pop_back();
  }

 private:
  Stream stream_;
  /// A stack, since one object can be entered inside itself.
  std::vector<std::shared_ptr<StreamScope>> scopes_;
};

StreamContext make_context(StreamArgument argument) {
  if (!argument.stream) throw nb::type_error("[stream] Needs a stream or a device, not None.");
  return StreamContext(argument);
}

/// A missing device has no facts, and programs probe for one this way.
auto facts_about(std::optional<Device> given) {
  const Device device = given.value_or(default_device());
  return is_available(device) ? device_info(device) : decltype(device_info(device)){};
}

template <class T>
bool equals(const T& self, nb::handle other) {
  T value;
  return !other.is_none() && nb::try_cast(other, value) && self == value;
}

template <class T>
void bind_stream_class(nb::module_& core, const char* name, const char* doc) {
  nb::class_<T>(core, name, doc)
      .def_prop_ro(
          "device", [](const T& self) { return self.device; }, "The device that it runs ops on.")
      .def("__eq__", equals<T>, nb::arg().none())
      .def("__hash__", [](const T& self) { return self.index; })
      .def("__repr__", [name](const T& self) {
        return nb::str("{}({}, {})").format(name, to_string(self.device), self.index);
      });
}

void bind_classes(nb::module_& core) {
  nb::enum_<DeviceType>(core, "DeviceType", "A kind of device.")
      .value("cpu", DeviceType::cpu)
      .value("gpu", DeviceType::gpu)
      .export_values();

  nb::class_<Device>(core, "Device", "A processor that ops can run on.")
      .def(nb::init<DeviceType, int>(), "type"_a.noconvert(), "index"_a = 0)
      .def_ro("type", &Device::type, "`cpu` or `gpu`.")
      .def("__eq__", equals<Device>, nb::arg().none())
      // A device equals its type, so they hash alike.
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(self.type)); })
      .def("__repr__", [](const Device& self) { return to_string(self); });
  nb::implicitly_convertible<DeviceType, Device>();

  bind_stream_class<Stream>(core, "Stream", "Names the device that an op runs on.");
  bind_stream_class<ThreadLocalStream>(core, "ThreadLocalStream",
                                       "Stands for a different stream on each thread.");

  nb::class_<StreamContext>(core, "StreamContext", "Makes a stream the default in a `with` block.")
      .def(
          "__init__",
          [](StreamContext* self, StreamArgument s) { new (self) StreamContext(make_context(s)); },
          "s"_a)
      .def("__enter__", &StreamContext::enter)
      .def(
          "__exit__", [](StreamContext& self, nb::handle, nb::handle, nb::handle) { self.leave(); },
          "exc_type"_a = nb::none(), "exc_value"_a = nb::none(), "traceback"_a = nb::none());
}

}  // namespace

bool names_stream(nb::handle object) noexcept {
  return nb::isinstance<Stream>(object) || nb::isinstance<ThreadLocalStream>(object) ||
         nb::isinstance<Device>(object) || object.type().is(nb::type<DeviceType>());
}

std::optional<Stream> to_stream(nb::handle object) {
  if (!names_stream(object)) return std::nullopt;
  if (nb::isinstance<Stream>(object)) return nb::cast<Stream>(object);
  if (nb::isinstance<ThreadLocalStream>(object))
    return resolve(nb::cast<ThreadLocalStream>(object));
  return default_stream(nb::cast<Device>(object));
}

void bind_devices(nb::module_& core) {
  bind_classes(core);

  core.def("default_device", default_device, "The device that ops run on unless told otherwise.");
  core.def("set_default_device", set_default_device, "device"_a, "Change the default device.");
  core.def("is_available", is_available, "device"_a, "Whether ops can run on the device.");
  core.def("device_count", device_count, "device_type"_a, "How many such devices there are.");
  core.def("device_info", facts_about, "d"_a = nb::none(),
           "Facts about a device, by default the default one.");
  core.def("backends", backends, "For each back end, 'available' or the reason why it is not.");

  core.def("default_stream", default_stream, "device"_a, "This thread's stream on the device.");
  core.def("set_default_stream", set_default_stream, "stream"_a,
           "Make a stream this thread's default on its device.");
  core.def("new_stream", new_stream, "device"_a, "Make a stream on the device.");
  core.def("new_thread_unsafe_stream", new_stream, "device"_a,
           "The same as `new_stream`, since any thread may use any stream.");
  core.def("new_thread_local_stream", new_thread_local_stream, "device"_a,
           "Make a name that stands for a different stream on each thread.");
  core.def("stream", make_context, "s"_a, "Make a stream or device the default in a `with` block.");
  core.def(
      "synchronize", [](StreamArgument /*stream*/) { synchronize(); }, "stream"_a = nb::none(),
      "Wait for all that `async_eval` has started.");
  core.def(
      "clear_streams",
      [] {
        synchronize();
        thread_streams.clear();
      },
      "Wait for all work, and forget this thread's thread-local streams.");
}

}  // namespace brazen::python
