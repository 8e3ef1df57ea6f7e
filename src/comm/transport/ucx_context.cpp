#include "comm/transport/ucx_context.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "comm/backend.h"
#include "comm/bootstrap/socket.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

constexpr unsigned kMajor = 1, kMinor = 12;

bool has_rdma() {
  DIR* directory = opendir("/sys/class/infiniband");
  if (!directory) return false;
  const dirent* entry = readdir(directory);
  while (entry && entry->d_name[0] == '.') entry = readdir(directory);
  const bool found = entry != nullptr;
  closedir(directory);
  return found;
}

/// The value for UCX_NET_DEVICES, or "" to leave the choice to UCX.
std::string network_devices(const Config& config) {
  std::string list;
  for (const std::string& device : config.devices) {
    const std::string name = device.substr(0, device.find(':'));
    if (access(cat("/sys/class/infiniband/", name).c_str(), F_OK) == 0) {
      list += cat(list.empty() ? "" : ",", device, name == device ? ":1" : "");
    } else {
      std::fprintf(stderr, "[rank %d] There is no RDMA device '%s' here, so it is not used.\n",
                   config.rank, device.c_str());
    }
  }
  if (!list.empty() || has_rdma()) return list;
  // UCX would otherwise listen on every interface.
  try {
    return config.size == 1 ? "lo" : interface_toward(config.coordinator);
  } catch (const Failure& failure) {
    throw Failure("Cannot find a route to rank 0 at ", config.coordinator, ": ", failure.what(),
                  ".");
  }
}

/// UCX warns of a setting that none of its transports takes.
bool may_share_memory() {
  const char* value = std::getenv("UCX_TLS");
  const std::string_view list = value ? value : "all";
  const bool listed = std::ranges::any_of(
      std::array{"all", "sm", "shm", "mm", "posix", "sysv"},
      [&](const char* name) { return list.find(name) != std::string_view::npos; });
  return listed != list.starts_with('^');
}

}  // namespace

const ucx::Api& ucx::api() {
  static const auto* const loaded = new ucx::Api;  // Groups may be destroyed after any static.
  return *loaded;
}

void ucx::check(ucx::Status status, const char* action) {
  if (status == ucx::kOk) return;
  throw Failure("UCX could not ", action, ": ", api().status_string(status), ".");
}

std::shared_ptr<void> ucx::open_context(const Config& config) {
  void* raw = nullptr;
  check(api().config_read(nullptr, nullptr, &raw), "read its settings");
  const std::unique_ptr<void, void (*)(void*)> settings(raw, api().config_release);
  const auto prefer = [&](const char* name, const std::string& value) {
    if (value.empty() || std::getenv(cat("UCX_", name).c_str())) return;
    check(api().config_modify(settings.get(), name, value.c_str()), "take a setting");
  };
  prefer("NET_DEVICES", network_devices(config));
  // Without it, endpoints that report errors may not use shared memory.
  if (may_share_memory()) prefer("MM_ERROR_HANDLING", "y");
  prefer("KEEPALIVE_INTERVAL", "1s");
  const ucx::ContextParams params;
  check(api().init(kMajor, kMinor, &params, settings.get(), &raw), "start");
  return {raw, api().cleanup};
}

void load_ucx() {
  unsigned major = 0, minor = 0, release = 0;
  ucx::api().version(&major, &minor, &release);
  if (std::pair(major, minor) >= std::pair(kMajor, kMinor)) return;
  throw Failure("UCX ", kMajor, ".", kMinor, " or later is needed, but ", major, ".", minor,
                " is installed.");
}

}  // namespace brazen::comm
