// The transport of the jaccl back ends: UCX's tagged messages, with the sender's rank as the tag.

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "comm/backend.h"
#include "comm/error.h"
#include "comm/roster.h"
#include "comm/transport.h"
#include "comm/ucx_api.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

constexpr unsigned kMajor = 1, kMinor = 12;
constexpr double kCloseSeconds = 1;
/// UCX is also busy with keep-alives, so only a finished message counts as progress. None may
/// therefore take as long as a timeout.
constexpr size_t kMostBytes = 16 << 20;

const ucx::Api& api() {
  static const auto* const loaded = new ucx::Api;  // Groups may be destroyed after any static.
  return *loaded;
}

void check(ucx::Status status, const char* action) {
  if (status == ucx::kOk) return;
  throw Failure("UCX could not ", action, ": ", api().status_string(status), ".");
}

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

std::shared_ptr<void> open_context(const Config& config) {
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

class Ucx final : public Transport {
 public:
  Ucx(Roster& roster, std::shared_ptr<void> context)
      : roster_(roster), context_(std::move(context)), peers_(roster.size()) {
    const ucx::WorkerParams params;
    void* raw = nullptr;
    check(api().worker_create(context_.get(), &params, &raw), "make a worker");
    worker_.reset(raw);
    check(api().get_event_fd(worker(), &event_fd_), "provide wake-ups");
    size_t bytes = 0;
    check(api().get_address(worker(), &raw, &bytes), "give its address");
    const std::string address(static_cast<const char*>(raw), bytes);
    api().release_address(worker(), raw);
    addresses_ = roster.join(address);
  }

  ~Ucx() override {
    if (!worker_) return;
    // A finished send may still be in UCX's own buffers.
    const ucx::RequestParams params;
    settle({api().flush(worker(), &params)});
    abandon();
  }

  void send(int peer, const void* data, size_t bytes, int* pending) override {
    const ucx::RequestParams params;
    for (size_t at = 0; at < bytes; at += kMostBytes) {
      track(api().send(endpoint(peer), static_cast<const Byte*>(data) + at,
                       std::min(kMostBytes, bytes - at), roster_.rank(), &params),
            peer, pending, false);
    }
  }

  void recv(int peer, void* data, size_t bytes, int* pending) override {
    const ucx::RequestParams params{.mask = ucx::RequestParams::kAlwaysRequest};
    for (size_t at = 0; at < bytes; at += kMostBytes) {
      track(api().recv(worker(), static_cast<Byte*>(data) + at, std::min(kMostBytes, bytes - at),
                       peer, ~uint64_t{0}, &params),
            peer, pending, true);
    }
  }

  bool progress() override {
    busy_ = api().progress(worker()) != 0;
    bool finished = false;
    std::erase_if(requests_, [&](const Request& request) {
      const ucx::Status status = api().request_status(request.handle);
      if (status == ucx::kInProgress) return false;
      api().request_free(request.handle);
      if (status == ucx::kOk) --*request.pending;
      if (status != ucx::kOk && broken_ < 0) broken_ = request.peer;
      return finished = true;
    });
    if (broken_ >= 0) throw BrokenLink{broken_};
    if (finished || busy_) return finished;
    // Only once all that a failed peer sent has been read is it known that no more will come.
    for (const Request& request : requests_) {
      const double since = peers_[request.peer].failed_at;
      if (since > 0 && now() - since > kCloseSeconds) throw BrokenLink{request.peer};
    }
    return false;
  }

  void sleep() override {
    if (busy_) return;
    if (api().arm(worker()) != ucx::kOk) {
      doze(0);
      return;
    }
    // Room in a peer's queue is not an event, so a send is looked at more often.
    const bool sending = std::ranges::count(requests_, false, &Request::is_recv) > 0;
    pollfd event{event_fd_, POLLIN};
    poll(&event, 1, sending ? 1 : 25);
  }

  void abandon() override {
    if (!worker_) return;
    std::vector<void*> handles;
    for (const Request& request : std::exchange(requests_, {})) {
      if (request.is_recv) api().request_cancel(worker(), request.handle);
      handles.push_back(request.handle);
    }
    const ucx::RequestParams force{ucx::RequestParams::kFlags, ucx::RequestParams::kForceClose};
    for (const Peer& peer : peers_) {
      if (peer.endpoint) handles.push_back(api().endpoint_close(peer.endpoint, &force));
    }
    settle(handles);
    worker_.reset();
  }

  std::unique_ptr<Transport> sibling(Roster& roster) override {
    return std::make_unique<Ucx>(roster, context_);
  }

 private:
  struct Peer {
    void* endpoint = nullptr;
    double failed_at = 0;
  };
  struct Request {
    void* handle;
    int peer;
    int* pending;
    bool is_recv;
  };

  void* worker() const { return worker_.get(); }

  /// Made on first use, since on a ring of cables only neighbours can be reached.
  void* endpoint(int index) {
    Peer& peer = peers_[index];
    if (peer.endpoint) return peer.endpoint;
    const ucx::EndpointParams params{
        .address = addresses_[index].data(),
        .on_error = [](void* failed, void*,
                       ucx::Status) { static_cast<Peer*>(failed)->failed_at = now(); },
        .argument = &peer};
    void* made = nullptr;
    const std::string action = cat("connect rank ", roster_.job_rank(roster_.rank()), " to rank ",
                                   roster_.job_rank(index));
    check(api().endpoint_create(worker(), &params, &made), action.c_str());
    return peer.endpoint = made;
  }

  void track(void* result, int peer, int* pending, bool is_recv) {
    if (!result) return;
    ++*pending;
    if (!ucx::is_error(result)) {
      requests_.push_back({result, peer, pending, is_recv});
    } else if (broken_ < 0) {
      broken_ = peer;
    }
  }

  /// Gives operations a moment to end, and frees them whether or not they did.
  void settle(const std::vector<void*>& results) const {
    const double start = now();
    for (void* result : results) {
      if (!result || ucx::is_error(result)) continue;
      while (api().request_status(result) == ucx::kInProgress && now() - start < kCloseSeconds) {
        if (api().progress(worker()) == 0) doze(now() - start);
      }
      api().request_free(result);
    }
  }

  Roster& roster_;
  const std::shared_ptr<void> context_;
  std::vector<Peer> peers_;
  std::unique_ptr<void, void (*)(void*)> worker_{nullptr, api().worker_destroy};
  int event_fd_ = -1;
  std::vector<std::string> addresses_;
  std::vector<Request> requests_;
  int broken_ = -1;
  bool busy_ = false;
};

}  // namespace

void load_ucx() {
  unsigned major = 0, minor = 0, release = 0;
  api().version(&major, &minor, &release);
  if (std::pair(major, minor) >= std::pair(kMajor, kMinor)) return;
  throw Failure("UCX ", kMajor, ".", kMinor, " or later is needed, but ", major, ".", minor,
                " is installed.");
}

std::unique_ptr<Transport> ucx_transport(Roster& roster) {
  return std::make_unique<Ucx>(roster, open_context(roster.job().config));
}

}  // namespace brazen::comm
