#include "comm/bootstrap/socket.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstring>
#include <mutex>
#include <optional>
#include <set>

#include "comm/error.h"

namespace brazen::comm {
namespace {

struct HostAndPort {
  std::string host, port;
};

std::optional<HostAndPort> split_address(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  std::string host = address.substr(0, colon);
  if (host.front() == '[' && host.back() == ']') host = host.substr(1, host.size() - 2);
  uint16_t port = 0;
  const char* end = address.data() + address.size();
  if (std::from_chars(address.data() + colon + 1, end, port).ptr != end || port == 0) {
    return std::nullopt;
  }
  return HostAndPort{host, std::to_string(port)};
}

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

/// Both ends must pick the same one of a name's addresses, so both prefer IPv4.
Endpoint resolve(const std::string& address) {
  const auto [host, port] = *split_address(address);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &list)) {
    throw Failure(gai_strerror(error));
  }
  const addrinfo* chosen = list;
  while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (!chosen) chosen = list;
  Endpoint endpoint{.length = chosen->ai_addrlen};
  std::memcpy(&endpoint.storage, chosen->ai_addr, chosen->ai_addrlen);
  freeaddrinfo(list);
  return endpoint;
}

int checked(int result) {
  if (result < 0) throw Failure(std::strerror(errno));
  return result;
}

Descriptor open_socket(const Endpoint& endpoint) {
  Descriptor socket(
      checked(::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
  // Accepted sockets inherit both. Reuse lets a job start right after another on the same ports.
  const int on = 1;
  setsockopt(socket.fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(socket.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

std::string_view ip_bytes(const sockaddr* address) {
  if (address && address->sa_family == AF_INET) {
    const auto& ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
    return {reinterpret_cast<const char*>(&ip), sizeof ip};
  }
  if (address && address->sa_family == AF_INET6) {
    const auto& ip = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    return {reinterpret_cast<const char*>(&ip), sizeof ip};
  }
  return {};
}

struct OpenDescriptors {
  std::mutex mutex;
  std::set<int> fds;

  /// It is never destroyed, as groups may outlive any static.
  static OpenDescriptors& get() {
    static auto* const open = [] {
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] {
                       for (const int fd : std::exchange(get().fds, {})) close(fd);
                       get().mutex.unlock();
                     });
      return new OpenDescriptors;
    }();
    return *open;
  }
};

// Fork handlers that are installed first prepare last. So a library that uses this one can wait for
// its running calls, which may open a socket, before the lock is taken.
[[maybe_unused]] const OpenDescriptors& kOpenAtLoad = OpenDescriptors::get();

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (fd_ < 0) return;
  OpenDescriptors& open = OpenDescriptors::get();
  const std::lock_guard lock(open.mutex);
  open.fds.insert(fd_);
}

Descriptor::~Descriptor() {
  if (fd_ < 0) return;
  OpenDescriptors& open = OpenDescriptors::get();
  const std::lock_guard lock(open.mutex);
  open.fds.erase(fd_);
  close(fd_);
}

void check_address(const std::string& address, int rank) {
  if (split_address(address)) return;
  fail("init", "The address '", address, "' of rank ", rank,
       " must be \"ip:port\", with a port from 1 to 65535.");
}

Descriptor listen_on(const std::string& address) {
  Endpoint endpoint = resolve(address);
  Descriptor socket = open_socket(endpoint);
  checked(bind(socket.fd(), endpoint.get(), endpoint.length));
  checked(listen(socket.fd(), SOMAXCONN));
  return socket;
}

Descriptor start_connecting(const std::string& address) {
  Endpoint endpoint = resolve(address);
  Descriptor socket = open_socket(endpoint);
  if (connect(socket.fd(), endpoint.get(), endpoint.length) < 0 && errno != EINPROGRESS) {
    throw Failure(std::strerror(errno));
  }
  return socket;
}

std::string interface_toward(const std::string& address) {
  // Connecting a datagram socket picks a route and sends nothing.
  Endpoint remote = resolve(address), local;
  const Descriptor probe(checked(socket(remote.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
  checked(connect(probe.fd(), remote.get(), remote.length));
  checked(getsockname(probe.fd(), local.get(), &local.length));
  ifaddrs* list = nullptr;
  checked(getifaddrs(&list));
  std::string name;
  for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
    if (ip_bytes(entry->ifa_addr) == ip_bytes(local.get())) name = entry->ifa_name;
  }
  freeifaddrs(list);
  return name.substr(0, name.find(':'));  // "eth0:1" is a second address of eth0.
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int pending_error(const Descriptor& socket) {
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &length);
  return error;
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

ServiceThread::ServiceThread() : wakeup_(checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC))) {}

void ServiceThread::start(std::function<void()> step) {
  thread_ = std::thread([this, step = std::move(step)] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (!stopping_) step();
  });
}

void ServiceThread::stop() {
  stopping_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
}

void ServiceThread::wake() const { eventfd_write(wakeup_.fd(), 1); }

void ServiceThread::poll(std::vector<pollfd>& sockets, int milliseconds) const {
  sockets.push_back({wakeup_.fd(), POLLIN});
  ::poll(sockets.data(), sockets.size(), milliseconds);
  eventfd_t wakeups;
  if (sockets.back().revents) eventfd_read(wakeup_.fd(), &wakeups);
  sockets.pop_back();
}

}  // namespace brazen::comm
