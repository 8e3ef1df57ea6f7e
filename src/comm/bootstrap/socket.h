#pragma once

// Non-blocking TCP sockets, and a thread that sleeps on some.

#include <poll.h>

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace brazen::comm {

/// A forked child closes all of these. Were it to keep a connection open, the peer would not learn
/// of its parent's death.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int fd() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Throws std::invalid_argument unless `address` is "host:port" or "[host]:port".
void check_address(const std::string& address, int rank);

/// These throw a Failure with the system's reason.
Descriptor listen_on(const std::string& address);
/// The socket becomes writable when the attempt ends, and `pending_error` then says how.
Descriptor start_connecting(const std::string& address);
/// The network interface through which this machine reaches `address`, or "".
std::string interface_toward(const std::string& address);

Descriptor accept_from(const Descriptor& listener);
int pending_error(const Descriptor& socket);
/// Whether the last call that failed should merely be tried later.
bool would_block();

/// Runs `step` over and over, with signals blocked. A step sleeps by calling `poll`.
class ServiceThread {
 public:
  ServiceThread();
  ~ServiceThread() { stop(); }

  void start(std::function<void()> step);
  void stop();
  /// Ends the present or the next `poll`.
  void wake() const;
  void poll(std::vector<pollfd>& sockets, int milliseconds) const;

 private:
  Descriptor wakeup_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace brazen::comm
