// Collectives in which ranks talk only to their two neighbours.

#include "comm/algorithms.h"

namespace brazen::comm {
namespace {

/// The rank `steps` to the right, for up to a full turn either way.
int along(const Exchange& exchange, int steps) {
  return (exchange.rank + steps + exchange.size) % exchange.size;
}

/// Blocks travel half way round in each direction.
void swap_blocks(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes) {
  for (int hop = 0; hop < exchange.size / 2; ++hop) {
    for (const int way : {1, -1}) {
      if (way < 0 && hop == (exchange.size - 1) / 2) continue;
      const Byte* passed = hop == 0 ? own : blocks + along(exchange, -way * hop) * bytes;
      exchange.send(along(exchange, way), passed, bytes);
      exchange.recv(along(exchange, -way), blocks + along(exchange, -way * (hop + 1)) * bytes,
                    bytes);
    }
    exchange.wait_for_all();
  }
}

/// Takes one piece of every share round the ring, hop by hop, and then the next of its pieces.
/// Several strands take turns, so that one is reduced while the others are on the wire.
class Strand {
 public:
  Strand(Exchange& exchange, const Shares& shares, int way, size_t first, size_t stride,
         Byte* scratch)
      : exchange_(exchange),
        shares_(shares),
        way_(way),
        index_(first),
        stride_(stride),
        reducing_hops_(shares.reduce ? exchange.size - 1 : 0),
        hops_(reducing_hops_ + (shares.gathered ? exchange.size - 1 : 0)),
        partial_(scratch),
        incoming_(scratch + shares.largest_piece()) {}

  bool is_done() const { return index_ >= shares_.pieces(); }

  void start_hop() {
    const int next = along(exchange_, way_), previous = along(exchange_, -way_);
    if (hop_ < reducing_hops_) {
      const auto passed = piece_behind(hop_ + 1);
      sent_ = exchange_.send(next, hop_ == 0 ? shares_.in + passed.offset : partial_, passed.bytes);
      received_ = exchange_.recv(previous, incoming_, piece_behind(hop_ + 2).bytes);
    } else {
      const int hop = hop_ - reducing_hops_;
      const auto passed = piece_behind(hop), taken = piece_behind(hop + 1);
      sent_ = exchange_.send(next, shares_.gathered + passed.offset, passed.bytes);
      received_ = exchange_.recv(previous, shares_.gathered + taken.offset, taken.bytes);
    }
  }

  void finish_hop() {
    exchange_.wait(received_);
    if (sent_ && sent_->pending > 0) exchange_.wait(sent_);
    if (hop_ < reducing_hops_) {
      const auto taken = piece_behind(hop_ + 2);
      Byte* result = hop_ + 1 == reducing_hops_ ? shares_.own + index_ * kPieceBytes : partial_;
      shares_.reduce(incoming_, shares_.in + taken.offset, result, taken.bytes);
    }
    if (++hop_ < hops_) return;
    hop_ = 0;
    index_ += stride_;
  }

 private:
  Shares::Piece piece_behind(int steps) const {
    return shares_.piece(along(exchange_, -way_ * steps), index_);
  }

  Exchange& exchange_;
  const Shares& shares_;
  int way_;
  size_t index_, stride_;
  int reducing_hops_, hops_, hop_ = 0;
  Byte *partial_, *incoming_;
  Exchange::Ticket sent_ = nullptr, received_ = nullptr;
};

void move_shares(Exchange& exchange, const Shares& shares) {
  // Between two ranks, one way round already uses the link in both directions.
  const size_t ways = exchange.size > 2 ? 2 : 1;
  const size_t count = std::min(2 * ways, shares.pieces());
  const size_t room = 2 * shares.largest_piece();
  Byte* scratch = exchange.scratch(count * room);
  std::vector<Strand> strands;
  strands.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    strands.emplace_back(exchange, shares, i % ways == 0 ? 1 : -1, i, count, scratch + i * room);
    strands.back().start_hop();
  }
  while (!strands.front().is_done()) {
    for (Strand& strand : strands) {
      if (strand.is_done()) continue;
      strand.finish_hop();
      if (!strand.is_done()) strand.start_hop();
    }
  }
}

/// Each rank passes a piece on while the next arrives.
void broadcast(Exchange& exchange, Byte* data, size_t bytes, int root) {
  constexpr size_t kWindow = 4;
  const int left = along(exchange, -1), right = along(exchange, 1);
  const size_t pieces = (bytes + kPieceBytes - 1) / kPieceBytes;
  const auto length = [&](size_t i) { return std::min(kPieceBytes, bytes - i * kPieceBytes); };
  Exchange::Ticket received[kWindow] = {}, sent[kWindow] = {};
  for (size_t i = 0, asked = 0; i < pieces; ++i) {
    for (; exchange.rank != root && asked < std::min(pieces, i + kWindow); ++asked) {
      received[asked % kWindow] = exchange.recv(left, data + asked * kPieceBytes, length(asked));
    }
    exchange.wait(received[i % kWindow]);
    if (right == root) continue;
    exchange.wait(sent[i % kWindow]);
    sent[i % kWindow] = exchange.send(right, data + i * kPieceBytes, length(i));
  }
}

}  // namespace

const Topology kRing{swap_blocks, move_shares, broadcast};

}  // namespace brazen::comm
