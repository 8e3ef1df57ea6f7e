// The transport of the jaccl back ends: UCX's tagged messages, with the sender's rank as the tag.

#include <algorithm>
#include <deque>

#include "comm/backend.h"
#include "comm/error.h"
#include "comm/roster.h"
#include "comm/transport.h"
#include "comm/ucx_context.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

using ucx::api, ucx::check;

constexpr double kCloseSeconds = 1;
/// UCX is also busy with keep-alives, so only a finished message counts as progress. None may
/// therefore take as long as a timeout.
constexpr size_t kMostBytes = 16 << 20;
constexpr uint64_t kReceiptTag = uint64_t{1} << 32;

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

  ~Ucx() override { abandon(); }

  void send(int peer, const void* data, size_t bytes, int* pending) override {
    const ucx::RequestParams params;
    // UCX puts off its handshake until a send needs an answer, and aborts the process if an
    // endpoint is closed in the middle of one. So the sends of start-up ask for an answer.
    const auto post = started_ ? api().send : api().send_sync;
    for (size_t at = 0; at < bytes; at += kMostBytes) {
      track(post(endpoint(peer), static_cast<const Byte*>(data) + at,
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

  void started() override { started_ = true; }

  void expect_receipt(int peer) override {
    api().progress(worker());
    drop_receipts();
    const ucx::RequestParams params{.mask = ucx::RequestParams::kAlwaysRequest};
    void* request = api().recv(worker(), nullptr, 0, kReceiptTag + peer, ~uint64_t{0}, &params);
    if (request && !ucx::is_error(request)) receipts_.push_back({request, peer, nullptr, true});
  }

  void give_receipt(int peer) override {
    if (roster_.has_left(peer)) return;
    const ucx::RequestParams params;
    void* request = api().send(endpoint(peer), nullptr, 0, kReceiptTag + roster_.rank(), &params);
    if (request && !ucx::is_error(request)) api().request_free(request);  // It still goes out.
  }

  bool linger(double limit) override {
    if (!worker_) return true;
    const ucx::RequestParams params;
    settle({api().flush(worker(), &params)});
    for (Stall stall; !receipts_.empty() && (limit == 0 || stall.seconds() < limit);) {
      const int peer = receipts_.front().peer;
      if (peers_[peer].failed_at > 0 || roster_.has_left(peer)) {
        api().request_cancel(worker(), receipts_.front().handle);
      }
      // The peer may be waiting for this rank in turn.
      if (stall.seconds() > kCloseSeconds) roster_.leave();
      const bool busy = api().progress(worker()) != 0;
      if (stall.should_sleep(drop_receipts()) && !busy) doze(stall.seconds());
    }
    return receipts_.empty();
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
    std::ranges::copy(std::exchange(receipts_, {}), std::back_inserter(requests_));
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

  /// Frees those that have come, and gives whether any had.
  bool drop_receipts() {
    const size_t before = receipts_.size();
    for (; !receipts_.empty(); receipts_.pop_front()) {
      if (api().request_status(receipts_.front().handle) == ucx::kInProgress) break;
      api().request_free(receipts_.front().handle);
    }
    return receipts_.size() < before;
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
  std::deque<Request> receipts_;
  int broken_ = -1;
  bool busy_ = false;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<Transport> ucx_transport(Roster& roster) {
  return std::make_unique<Ucx>(roster, ucx::open_context(roster.job().config));
}

}  // namespace brazen::comm
