#pragma once

#include <mutex>
#include <set>

#include "comm/bootstrap/socket.h"

namespace brazen::comm {

enum class MessageType : uint32_t {
  joined,   ///< The text is what peers need to reach the rank in this group.
  ended,    ///< The text is the reason, and `count` the collectives that the rank completed.
  lost,     ///< The rank's control connection closed.
  ping,     ///< Asks all ranks for a `pong`.
  pong,     ///< `count` is the number of calls that the rank is waiting in.
  blocked,  ///< `count` is 1 plus the member that the rank's send waits for, or 0 once it ends.
  audit,    ///< The text is the bytes of an `Audit::Report`.
};

struct ControlMessage {
  MessageType type;
  int32_t rank;  ///< Whom it is about, as a rank of the job.
  uint64_t group = 0;
  uint64_t count = 0;
  std::string text;
};

/// A log of messages that all ranks of a job share. A thread passes each one along the control
/// connections, even while its rank is busy computing.
class ControlChannel {
 public:
  explicit ControlChannel(int rank);
  ~ControlChannel();

  /// Adds a control connection. The peer is told all that it has missed.
  void connect(int peer, Descriptor socket);
  void publish(ControlMessage message);
  size_t size() const { return size_; }
  ControlMessage at(size_t index);

  /// The calls on this rank that are waiting for a peer.
  std::atomic<int> waiting = 0;

 private:
  struct Header {
    int32_t author;
    uint32_t serial;
    MessageType type;
    int32_t rank;
    uint64_t group, count, text_bytes;
  };
  struct Entry {
    Header header;
    std::string text;
  };
  struct Link {
    int peer;
    Descriptor socket;
    std::string inbox, outbox;
  };

  void step();
  void write(ControlMessage message);
  void record(const Entry& entry, const Link* source);
  void read(Link& link);
  static void queue(Link& link, const Entry& entry);
  static void flush(Link& link);

  const int rank_;
  std::mutex mutex_;
  std::vector<Link> links_;
  std::vector<Entry> log_;
  std::set<std::pair<int32_t, uint32_t>> seen_;
  uint32_t serial_ = 0;
  std::atomic<size_t> size_ = 0;
  ServiceThread thread_;
};

}  // namespace brazen::comm
