#pragma once

#include <deque>
#include <vector>

#include "comm/backend.h"
#include "comm/transport/transport.h"

namespace brazen::comm {

/// The transfers of one call. The call's signature goes ahead of the first message to each peer,
/// and no wait ends on data from a peer whose signature differs.
class Exchange {
 public:
  struct Transfer {
    int peer;
    int pending = 0;
  };
  /// Null stands for a transfer of no bytes.
  using Request = const Transfer*;

  Exchange(Membership& membership, Transport& transport);

  void begin(const Call& call);
  Request send(int peer, const Byte* data, size_t bytes);
  Request recv(int peer, Byte* data, size_t bytes);
  /// All transfers move while one is awaited.
  void wait(Request request);
  void wait_for_all();

  /// Memory that lasts until it is next asked for. Nothing in flight may be using it then.
  Byte* scratch(size_t bytes);

  const int rank, size;

 private:
  struct Peer {
    bool signature_sent = false, signature_requested = false;
    Call signature;
  };

  Transfer* add(int peer) { return &transfers_.emplace_back(Transfer{peer}); }
  bool progress();
  void check_signatures();

  Membership& membership_;
  Transport& transport_;
  Call call_;
  std::vector<Peer> peers_;
  std::deque<Transfer> transfers_;
  std::vector<Request> unchecked_;  ///< The signatures that have yet to arrive.
  std::vector<Byte> scratch_;
};

}  // namespace brazen::comm
