// The transport of the ring back end: a peer's messages are striped over its connections.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "comm/control/membership.h"
#include "comm/error.h"
#include "comm/transport/transport.h"

namespace brazen::comm {
namespace {

/// Below this for each connection, striping costs more calls than it saves time.
constexpr size_t kLeastStripe = 32 << 10;

/// One direction of one connection.
struct Pipe {
  struct Chunk {
    iovec rest;
    int* pending;
  };

  int peer;
  bool outward;
  ConnectionId connection;
  Pipe* reverse = nullptr;  ///< The other direction, if the two share the connection.
  Descriptor socket;
  std::deque<Chunk> queue;

  /// One system call for several chunks, so that a signature and its data share a packet.
  bool move() {
    iovec parts[8];
    msghdr message{.msg_iov = parts, .msg_iovlen = std::min(queue.size(), std::size(parts))};
    for (size_t i = 0; i < message.msg_iovlen; ++i) parts[i] = queue[i].rest;
    const ssize_t count =
        outward ? sendmsg(socket.fd(), &message, MSG_NOSIGNAL) : recvmsg(socket.fd(), &message, 0);
    if (count < 0 && would_block()) return false;
    if (count <= 0) throw BrokenLink{peer};
    for (size_t left = count; left > 0;) {
      auto& [rest, pending] = queue.front();
      const size_t taken = std::min(left, rest.iov_len);
      rest = {static_cast<char*>(rest.iov_base) + taken, rest.iov_len - taken};
      left -= taken;
      if (rest.iov_len > 0) break;
      --*pending;
      queue.pop_front();
    }
    return true;
  }
};

class Tcp final : public Transport {
 public:
  explicit Tcp(Membership& membership)
      : membership_(membership), outward_(membership.size()), inward_(membership.size()) {
    membership.join("");
  }

  void send(int peer, const void* data, size_t bytes, int* pending) override {
    post(pipes(peer, true), const_cast<void*>(data), bytes, pending);
  }

  void recv(int peer, void* data, size_t bytes, int* pending) override {
    post(pipes(peer, false), data, bytes, pending);
  }

  bool progress() override {
    bool moved = false;
    // Sends go first, so that peers have work while this rank reads.
    for (const bool outward : {true, false}) {
      for (Pipe& pipe : pipes_) {
        if (pipe.outward != outward || pipe.queue.empty()) continue;
        if (pipe.socket || connect(pipe)) moved |= pipe.move();
      }
    }
    return moved;
  }

  void sleep() override {
    std::vector<pollfd> sockets;
    bool connecting = false;
    for (const Pipe& pipe : pipes_) {
      if (pipe.queue.empty()) continue;
      connecting |= !pipe.socket;
      sockets.push_back({pipe.socket.fd(), static_cast<short>(pipe.outward ? POLLOUT : POLLIN)});
    }
    poll(sockets.data(), sockets.size(), connecting ? 2 : 25);
  }

  void abandon() override {
    for (Pipe& pipe : pipes_) {
      pipe.queue.clear();
      // What was sent still arrives, and a peer that needs more learns that none will come.
      if (pipe.outward && pipe.socket) shutdown(pipe.socket.fd(), SHUT_WR);
    }
  }

  std::string diagnosis(int peer) override {
    for (const Pipe& pipe : pipes_) {
      if (pipe.peer != peer || pipe.socket || pipe.queue.empty()) continue;
      return membership_.job().connector.diagnosis(pipe.connection);
    }
    return "";
  }

  std::unique_ptr<Transport> sibling(Membership& membership) override {
    return tcp_transport(membership);
  }

 private:
  using Pipes = std::vector<Pipe*>;

  static void post(const Pipes& pipes, void* data, size_t bytes, int* pending) {
    const size_t stripes = std::clamp<size_t>(bytes / kLeastStripe, 1, pipes.size());
    for (size_t i = 0; i < stripes; ++i) {
      const size_t begin = bytes * i / stripes, end = bytes * (i + 1) / stripes;
      pipes[i]->queue.push_back({{static_cast<char*>(data) + begin, end - begin}, pending});
      ++*pending;
    }
  }

  /// Neighbours share connections that the left one dials, as only that way need be routed on a
  /// ring of cables. Between other ranks each sender dials its own, when it first sends.
  const Pipes& pipes(int peer, bool outward) {
    Pipes& wanted = (outward ? outward_ : inward_)[peer];
    if (!wanted.empty()) return wanted;
    const int rank = membership_.rank(), size = membership_.size();
    const bool is_right = peer == (rank + 1) % size, is_left = rank == (peer + 1) % size;
    const bool shared = is_right || is_left;
    const bool dials = !shared ? outward : is_right && (!is_left || rank > peer);
    const int from = membership_.job_rank(dials ? rank : peer);
    const int to = membership_.job_rank(dials ? peer : rank);
    for (int rail = 0; rail < membership_.job().connector.rails(to); ++rail) {
      const ConnectionId connection{membership_.id(), from, to, rail};
      Pipe& pipe = pipes_.emplace_back(Pipe{peer, outward, connection});
      wanted.push_back(&pipe);
      if (!shared) continue;
      pipe.reverse = &pipes_.emplace_back(Pipe{peer, !outward, connection, &pipe});
      (outward ? inward_ : outward_)[peer].push_back(pipe.reverse);
    }
    return wanted;
  }

  bool connect(Pipe& pipe) {
    pipe.socket = membership_.job().connector.take(pipe.connection);
    if (!pipe.socket || !pipe.reverse) return static_cast<bool>(pipe.socket);
    pipe.reverse->socket = Descriptor(fcntl(pipe.socket.fd(), F_DUPFD_CLOEXEC, 0));
    if (!pipe.reverse->socket)
      throw Failure("Cannot keep a connection: ", std::strerror(errno), ".");
    return true;
  }

  Membership& membership_;
  std::deque<Pipe> pipes_;
  std::vector<Pipes> outward_, inward_;  ///< By peer.
};

}  // namespace

std::unique_ptr<Transport> tcp_transport(Membership& membership) {
  return std::make_unique<Tcp>(membership);
}

}  // namespace brazen::comm
