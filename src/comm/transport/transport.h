#pragma once

// What the ring and mesh algorithms need of a network.

#include <exception>
#include <memory>
#include <string>

namespace brazen::comm {

class Membership;

/// Thrown by a transport. `peer` is a member of the group.
struct BrokenLink : std::exception {
  explicit BrokenLink(int peer) : peer(peer) {}
  int peer;
};

/// Carries messages between the members of a group, in order for each sender and receiver. Both
/// know a message's size, which is never 0. Only `sleep` and `linger` block.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Each raises `*pending`, which falls back once the buffer is the caller's again.
  virtual void send(int peer, const void* data, size_t bytes, int* pending) = 0;
  virtual void recv(int peer, void* data, size_t bytes, int* pending) = 0;

  /// For a transport whose finished sends may be lost with their sender. An ack follows each
  /// `Group::send` the other way, and `linger` waits until those are in or cannot come. It
  /// gives false after `limit` seconds without any, where 0 is no limit.
  virtual void expect_ack(int /*peer*/) {}
  virtual void send_ack(int /*peer*/) {}
  virtual bool linger(double /*limit*/) { return true; }

  /// Moves what can be moved, and gives whether anything did.
  virtual bool progress() = 0;
  /// Returns when `progress` may have work, and after some milliseconds at the latest.
  virtual void sleep() = 0;
  /// Follows the barrier with which a group starts.
  virtual void started() {}
  /// Drops all transfers: no buffer or counter is touched after this.
  virtual void abandon() = 0;
  /// Anything known about why `peer` is out of reach, as a clause that follows its name.
  virtual std::string diagnosis(int /*peer*/) { return ""; }

  /// A transport of the same kind for a subgroup, which it joins.
  virtual std::unique_ptr<Transport> sibling(Membership& membership) = 0;
};

std::unique_ptr<Transport> tcp_transport(Membership& membership);
std::unique_ptr<Transport> ucx_transport(Membership& membership);

}  // namespace brazen::comm
