#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>

namespace brazen {

enum class DeviceType : uint8_t { cpu, gpu };
inline constexpr int kDeviceTypeCount = 2;

struct Device {
  constexpr Device(DeviceType kind = DeviceType::cpu, int number = 0) : type(kind), index(number) {}
  friend bool operator==(const Device&, const Device&) = default;

  DeviceType type;
  int index;
};

/// Names the device that an op runs on. Work on all streams runs in the order of evaluation, and
/// any thread may use any stream.
struct Stream {
  friend bool operator==(const Stream&, const Stream&) = default;

  int index = 0;
  Device device;
};

bool is_available(Device device);
int device_count(DeviceType type);

/// Facts about a device, such as "architecture", "instruction_set", "threads" and "memory_size".
std::map<std::string, std::variant<std::string, int64_t>> device_info(Device device);

/// For each back end, "available" or the reason why it is not.
std::map<std::string, std::string> backends();

Device default_device();
void set_default_device(Device device);

Stream new_stream(Device device);
/// The calling thread's default stream on `device`.
Stream default_stream(Device device);
void set_default_stream(Stream stream);

/// The stream that ops built by this thread go to.
Stream current_stream();

/// Sends the ops that this thread builds to a stream or device, for as long as it lives.
class StreamScope {
 public:
  /// Changes nothing when `stream` is empty.
  explicit StreamScope(const std::optional<Stream>& stream) : active_(stream.has_value()) {
    if (stream) enter(*stream);
  }
  explicit StreamScope(Device device) : StreamScope(default_stream(device)) {}
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() {
    if (active_) leave();
  }

 private:
  void enter(Stream stream);
  void leave();

  bool active_;
  std::optional<Stream> outer_;
};

}  // namespace brazen
