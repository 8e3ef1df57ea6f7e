#pragma once

// How two ranks make sure of each other on a new connection. docs/comm.md gives the steps.

#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include "comm/bootstrap/socket.h"

namespace brazen::comm {

using Key = std::array<uint64_t, 2>;

/// SipHash-2-4.
uint64_t keyed_hash(const Key& key, const void* data, size_t bytes);
Key random_key();
Key key_from(const std::string& secret);

inline constexpr const char* kSecretsDiffer = "the job secrets differ";

/// Names one connection of a job.
struct ConnectionId {
  uint64_t group = 0;
  int32_t from = 0, to = 0;  ///< The rank that dials and the one that listens.
  int64_t rail = 0;          ///< Which of the listener's addresses, or `kControl`.

  static constexpr int64_t kControl = -1;
  auto operator<=>(const ConnectionId&) const = default;
};

struct Identity {
  int32_t rank, size;
  std::string backend;
  Key key;
};

class Handshake {
 public:
  /// On a socket that was accepted.
  Handshake(const Identity& self, Descriptor socket);
  /// On a socket that is connecting.
  Handshake(const Identity& self, Descriptor socket, const ConnectionId& connection);

  pollfd awaited() const;
  /// Takes the next step once `awaited` is ready, and gives whether it was the last. Throws a
  /// Failure, after telling the other end why. `is_new` says whether a caller's connection is still
  /// free.
  bool advance(const std::function<bool(const ConnectionId&)>& is_new);
  /// Whether a caller is too slow to be a rank, or a connection attempt should start afresh.
  bool is_stale() const;
  bool is_connecting() const { return step_ == Step::connecting; }
  bool is_dialing() const { return dialing_; }
  const ConnectionId& connection() const { return terms_.connection; }
  Descriptor release() { return std::move(socket_); }

 private:
  enum class Step : uint32_t { connecting, hello, challenge, proof, welcome, refusal };

  /// What the proofs cover.
  struct Terms {
    ConnectionId connection;
    int32_t size;
    char backend[12];
    Key dialer_nonce, listener_nonce;
  };
  struct Message {
    char magic[12];
    Step step;
    Terms terms;
    uint64_t proof;
    char reason[96];
  };

  void send(Step step, const std::string& reason = "") const;
  bool receive();
  [[noreturn]] void refuse(const std::string& reason) const;
  void check_hello() const;
  uint64_t proof(Step step) const;

  const Identity* self_;
  Descriptor socket_;
  bool dialing_;
  Step step_;  ///< The one that is awaited.
  double started_;
  Terms terms_{};
  Message incoming_{};
  size_t received_ = 0;
};

}  // namespace brazen::comm
