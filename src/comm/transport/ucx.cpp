// The transport of the jaccl back ends: UCX's tagged messages, with the sender's rank as the tag.

#include <algorithm>
#include <deque>

#include "comm/backend.h"
#include "comm/control/membership.h"
#include "comm/error.h"
#include "comm/transport/transport.h"
#include "comm/transport/ucx_context.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

using ucx::api, ucx::check;

constexpr double kCloseSeconds = 1;
/// UCX is also busy with keep-alives, so only a finished message counts as progress. None may
/// therefore take as long as a timeout.
constexpr size_t kMostBytes = 16 << 20;
constexpr uint64_t kAckTag = uint64_t{1} << 32;

class Ucx final : public Transport {
 public:
  Ucx(Membership& membership, std::shared_ptr<void> context)
      : membership_(membership), context_(std::move(context)), peers_(membership.size()) {
    const ucx::WorkerParams params;
    void* raw = nullptr;
    check(api().worker_create(context_.get(), &params, &raw), "make a worker");
    worker_.reset(raw);
    check(api().get_event_fd(worker(), &event_fd_), "provide wake-ups");
    size_t bytes = 0;
    check(api().get_address(worker(), &raw, &bytes), "give its address");
    const std::string address(static_cast<const char*>(raw), bytes);
    api().release_address(worker(), raw);
    addresses_ = membership.join(address);
  }

  ~Ucx() override { abandon(); }

  void send(int peer, const void* data, size_t bytes, int* pending) override {
    const ucx::RequestParams params;
    // UCX puts off its handshake until a send needs an answer, and aborts the process if an
    // endpoint is closed in the middle of one. So the sends of start-up ask for an answer.
    const auto post = started_ ? api().send : api().send_sync;
    for (size_t at = 0; at < bytes; at += kMostBytes) {
      track(post(endpoint(peer), static_cast<const Byte*>(data) + at,
                 std::min(kMostBytes, bytes - at), membership_.rank(), &params),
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

  void started() override { started_ = true; }

  void expect_ack(int peer) override {
    api().progress(worker());
    drop_acks();
    const ucx::RequestParams params{.mask = ucx::RequestParams::kAlwaysRequest};
    void* request = api().recv(worker(), nullptr, 0, kAckTag + peer, ~uint64_t{0}, &params);
    if (request && !ucx::is_error(request)) acks_.push_back({request, peer, nullptr, true});
  }

  void send_ack(int peer) override {
    if (membership_.has_left(peer)) return;
    const ucx::RequestParams params;
    void* request = api().send(endpoint(peer), nullptr, 0, kAckTag + membership_.rank(), &params);
    if (request && !ucx::is_error(request)) api().request_free(request);  // It still goes out.
  }

  bool linger(double limit) override {
    if (!worker_) return true;
    const ucx::RequestParams params;
    settle({api().flush(worker(), &params)});
    for (StallTimer stall; !acks_.empty() && (limit == 0 || stall.seconds() < limit);) {
      const int peer = acks_.front().peer;
      if (peers_[peer].failed_at > 0 || membership_.has_left(peer)) {
        api().request_cancel(worker(), acks_.front().handle);
      }
      // The peer may be waiting for this rank in turn.
      if (stall.seconds() > kCloseSeconds) membership_.leave();
      const bool busy = api().progress(worker()) != 0;
      if (stall.should_sleep(drop_acks()) && !busy) back_off(stall.seconds());
    }
    return acks_.empty();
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
      back_off(0);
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
    std::ranges::copy(std::exchange(acks_, {}), std::back_inserter(requests_));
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

  std::unique_ptr<Transport> sibling(Membership& membership) override {
    return std::make_unique<Ucx>(membership, context_);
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
    const std::string action = cat("connect rank ", membership_.job_rank(membership_.rank()),
                                   " to rank ", membership_.job_rank(index));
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

  /// Frees those that have come, and gives whether any had.
  bool drop_acks() {
    const size_t before = acks_.size();
    for (; !acks_.empty(); acks_.pop_front()) {
      if (api().request_status(acks_.front().handle) == ucx::kInProgress) break;
      api().request_free(acks_.front().handle);
    }
    return acks_.size() < before;
  }

  /// Gives operations a moment to end, and frees them whether or not they did.
  void settle(const std::vector<void*>& results) const {
    const double start = now();
    for (void* result : results) {
      if (!result || ucx::is_error(result)) continue;
      while (api().request_status(result) == ucx::kInProgress && now() - start < kCloseSeconds) {
        if (api().progress(worker()) == 0) back_off(now() - start);
      }
      api().request_free(result);
    }
  }

  Membership& membership_;
  const std::shared_ptr<void> context_;
  std::vector<Peer> peers_;
  std::unique_ptr<void, void (*)(void*)> worker_{nullptr, api().worker_destroy};
  int event_fd_ = -1;
  std::vector<std::string> addresses_;
  std::vector<Request> requests_;
  std::deque<Request> acks_;
  int broken_ = -1;
  bool busy_ = false;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<Transport> ucx_transport(Membership& membership) {
  return std::make_unique<Ucx>(membership, ucx::open_context(membership.job().config));
}

}  // namespace brazen::comm
