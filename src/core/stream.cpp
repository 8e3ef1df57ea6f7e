#include "brazen/stream.h"

#include <atomic>

#include "core/backend.h"

namespace brazen {
namespace {

constinit Backend* registered[kDeviceTypeCount] = {};
constinit std::atomic<Device> process_device{Device(DeviceType::cpu)};
// The first numbers are the devices' own default streams.
constinit std::atomic<int> next_stream_index{kDeviceTypeCount};

struct ThreadStreams {
  std::optional<Stream> defaults[kDeviceTypeCount];
  std::optional<Stream> scoped;
};
constinit thread_local ThreadStreams streams;

int slot_of(DeviceType type) { return static_cast<int>(type); }

void require(std::string_view op, Device device) {
  if (is_available(device)) return;
  fail(op, "There is no ", device.type == DeviceType::cpu ? "CPU" : "GPU", " with index ",
       device.index, ".");
}

}  // namespace

Backend* backend_for(DeviceType device) { return registered[slot_of(device)]; }
void register_backend(DeviceType device, Backend* backend) {
  registered[slot_of(device)] = backend;
}

int device_count(DeviceType type) { return backend_for(type) != nullptr ? 1 : 0; }

bool is_available(Device device) {
  return device.index >= 0 && device.index < device_count(device.type);
}

std::map<std::string, std::variant<std::string, int64_t>> device_info(Device device) {
  require("device_info", device);
  return backend_for(device.type)->info();
}

std::map<std::string, std::string> backends() {
  return {{"cpu", "available"}, {"cuda", "this build has no CUDA back end"}};
}

Device default_device() { return streams.scoped ? streams.scoped->device : process_device.load(); }

void set_default_device(Device device) {
  require("set_default_device", device);
  if (streams.scoped) {
    streams.scoped = default_stream(device);
  } else {
    process_device = device;
  }
}

Stream new_stream(Device device) {
  require("new_stream", device);
  return {next_stream_index++, device};
}

Stream default_stream(Device device) {
  require("default_stream", device);
  if (streams.scoped && streams.scoped->device == device) return *streams.scoped;
  return streams.defaults[slot_of(device.type)].value_or(Stream{slot_of(device.type), device});
}

void set_default_stream(Stream stream) {
  require("set_default_stream", stream.device);
  if (streams.scoped && streams.scoped->device == stream.device) {
    streams.scoped = stream;
  } else {
    streams.defaults[slot_of(stream.device.type)] = stream;
  }
}

Stream current_stream() {
  const ThreadStreams& own = streams;
  if (own.scoped) return *own.scoped;
  const Device device = process_device.load(std::memory_order_relaxed);
  return own.defaults[slot_of(device.type)].value_or(Stream{slot_of(device.type), device});
}

void StreamScope::enter(Stream stream) {
  require("stream", stream.device);
  outer_ = std::exchange(streams.scoped, stream);
}

void StreamScope::leave() { streams.scoped = outer_; }

}  // namespace brazen
