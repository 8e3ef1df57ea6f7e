#pragma once

#include <list>
#include <map>
#include <mutex>

#include "brazen/comm.h"
#include "comm/bootstrap/handshake.h"

namespace brazen::comm {

/// Makes a rank's connections. A thread accepts and dials at once, for as long as the job lives, so
/// ranks may start in any order and no stranger can hold one up.
class Connector {
 public:
  /// `addresses` has a list for each rank, which is empty if it does not listen.
  Connector(const Config& config, std::vector<std::vector<std::string>> addresses);

  /// The connection's socket, once, or none while it is not connected. If this rank is the one that
  /// dials, the first call starts that.
  Descriptor take(const ConnectionId& connection);
  /// Why the connection is not made, as a clause that follows the peer's name.
  std::string diagnosis(const ConnectionId& connection);
  int rails(int rank) const { return static_cast<int>(addresses_[rank].size()); }

 private:
  struct Dial {
    double next_attempt = 0;  ///< Infinite during an attempt.
    std::string diagnosis = "it does not answer";
  };

  const std::string& address_of(const ConnectionId& connection) const;
  void step();
  void start_due_dials();
  void accept_connection(const Descriptor& listener);
  /// Gives whether the handshake is over, one way or the other.
  bool advance(Handshake& handshake, bool ready);
  void retry(const ConnectionId& connection, const std::string& diagnosis);

  const Identity self_;
  const bool verbose_;
  const std::vector<std::vector<std::string>> addresses_;
  std::vector<Descriptor> listeners_;
  std::list<Handshake> handshakes_;

  std::mutex mutex_;
  std::map<ConnectionId, Dial> dials_;
  std::map<ConnectionId, Descriptor>
      connected_;                        ///< Entries stay when taken, to turn duplicates away.
  std::map<int, std::string> refusals_;  ///< By the rank that the caller claimed.

  ServiceThread thread_;
};

}  // namespace brazen::comm
