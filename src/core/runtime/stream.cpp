#include "brazen/stream.h"

#include <atomic>
#include <cstdlib>

#include "core/runtime/backend.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

constinit Backend* registered[kDeviceTypeCount] = {};
// Chosen at first use, so that a process that only imports the library never starts a GPU.
constexpr int kUnchosen = -1;
constinit std::atomic<int> process_device_slot{kUnchosen};
// The first numbers are the devices' own default streams.
constinit std::atomic<int> next_stream_index{kDeviceTypeCount};

struct ThreadStreams {
  std::optional<Stream> defaults[kDeviceTypeCount];
  std::optional<Stream> scoped;
};
constinit thread_local ThreadStreams streams;

int slot_of(DeviceType type) { return static_cast<int>(type); }

std::string_view obstacle_of(DeviceType type) {
  Backend* backend = backend_for(type);
  return backend != nullptr ? backend->obstacle() : "this build has no CUDA back end";
}

void require(std::string_view op, Device device) {
  if (is_available(device)) return;
  const std::string_view obstacle = obstacle_of(device.type);
  fail(op, "There is no ", device.type == DeviceType::cpu ? "CPU" : "GPU", " with index ",
       device.index, obstacle.empty() ? "" : ": ", obstacle, ".");
}

DeviceType choose_device() {
  const char* setting = std::getenv("BRAZEN_DEVICE");
  const std::string_view chosen = setting != nullptr ? setting : "";
  if (chosen == "cpu") return DeviceType::cpu;
  if (chosen == "gpu") require("BRAZEN_DEVICE", DeviceType::gpu);
  if (chosen != "gpu" && !chosen.empty()) {
    fail("BRAZEN_DEVICE", "The device must be cpu or gpu, not '", chosen, "'.");
  }
  return is_available(DeviceType::gpu) ? DeviceType::gpu : DeviceType::cpu;
}

/// A forked child cannot use its parent's GPU, and goes on with the CPU.
void leave_gpu() {
  if (process_device_slot == slot_of(DeviceType::gpu)) {
    process_device_slot = slot_of(DeviceType::cpu);
  }
}

const RegisterForkHandlers kFork(ForkRank::default_device, {.child = leave_gpu});

Device process_device() {
  int slot = process_device_slot.load(std::memory_order_relaxed);
  if (slot == kUnchosen) process_device_slot = slot = slot_of(choose_device());
  return static_cast<DeviceType>(slot);
}

}  // namespace

Backend* backend_for(DeviceType device) { return registered[slot_of(device)]; }
void register_backend(DeviceType device, Backend* backend) {
  registered[slot_of(device)] = backend;
}

int device_count(DeviceType type) { return obstacle_of(type).empty() ? 1 : 0; }

bool is_available(Device device) {
  return device.index >= 0 && device.index < device_count(device.type);
}

std::map<std::string, std::variant<std::string, int64_t>> device_info(Device device) {
  require("device_info", device);
  return backend_for(device.type)->info();
}

std::map<std::string, std::string> backends() {
  const std::string_view obstacle = obstacle_of(DeviceType::gpu);
  return {{"cpu", "available"}, {"cuda", obstacle.empty() ? "available" : std::string(obstacle)}};
}

Device default_device() { return streams.scoped ? streams.scoped->device : process_device(); }

void set_default_device(Device device) {
  require("set_default_device", device);
  if (streams.scoped) {
    streams.scoped = default_stream(device);
  } else {
    process_device_slot = slot_of(device.type);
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
  const Device device = process_device();
  return own.defaults[slot_of(device.type)].value_or(Stream{slot_of(device.type), device});
}

void StreamScope::enter(Stream stream) {
  require("stream", stream.device);
  outer_ = std::exchange(streams.scoped, stream);
}

void StreamScope::leave() { streams.scoped = outer_; }

}  // namespace brazen
