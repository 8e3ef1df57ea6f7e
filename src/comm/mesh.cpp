// Collectives in which every rank talks to every other.

#include "comm/algorithms.h"

namespace brazen::comm {
namespace {

/// Each rank starts with its own right neighbour, so that not all call on the same one.
template <class Visit>
void for_peers(const Exchange& exchange, const Visit& visit) {
  for (int step = 1; step < exchange.size; ++step) visit((exchange.rank + step) % exchange.size);
}

void swap_blocks(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes) {
  for_peers(exchange, [&](int peer) { exchange.send(peer, own, bytes); });
  for_peers(exchange, [&](int peer) { exchange.recv(peer, blocks + peer * bytes, bytes); });
  exchange.wait_for_all();
}

/// A piece of each share goes straight to its owner, who reduces it and sends it back. The next
/// piece is on the wire meanwhile.
void move_shares(Exchange& exchange, const Shares& shares) {
  const size_t room = exchange.size * shares.largest_piece();
  Byte* scratch = shares.reduce ? exchange.scratch(2 * room) : nullptr;
  std::vector<Exchange::Ticket> scattered[2], gathered[2];
  const auto finish = [&](std::vector<Exchange::Ticket>& tickets) {
    for (const Exchange::Ticket ticket : tickets) exchange.wait(ticket);
    tickets.clear();
  };
  const auto scatter = [&](size_t index) {
    const size_t bytes = shares.piece(exchange.rank, index).bytes;
    for_peers(exchange, [&](int peer) {
      const auto theirs = shares.piece(peer, index);
      auto& tickets = scattered[index % 2];
      tickets.push_back(exchange.recv(peer, scratch + index % 2 * room + peer * bytes, bytes));
      tickets.push_back(exchange.send(peer, shares.in + theirs.offset, theirs.bytes));
    });
  };

  if (shares.reduce) scatter(0);
  for (size_t index = 0; index < shares.pieces(); ++index) {
    const auto own = shares.piece(exchange.rank, index);
    if (shares.reduce) {
      if (index + 1 < shares.pieces()) scatter(index + 1);
      finish(scattered[index % 2]);
      fold(exchange, shares.reduce, shares.in + own.offset, scratch + index % 2 * room, own.bytes,
           shares.own + index * kPieceBytes);
    }
    if (!shares.gathered) continue;
    auto& tickets = gathered[index % 2];
    finish(tickets);
    for_peers(exchange, [&](int peer) {
      const auto theirs = shares.piece(peer, index);
      tickets.push_back(exchange.recv(peer, shares.gathered + theirs.offset, theirs.bytes));
      tickets.push_back(exchange.send(peer, shares.gathered + own.offset, own.bytes));
    });
  }
}

void broadcast(Exchange& exchange, Byte* data, size_t bytes, int root) {
  // Round the ring, the root sends its data once instead of to every rank.
  if (bytes > kPieceBytes) {
    kRing.broadcast(exchange, data, bytes, root);
  } else if (exchange.rank == root) {
    for_peers(exchange, [&](int peer) { exchange.send(peer, data, bytes); });
  } else {
    exchange.recv(root, data, bytes);
  }
}

}  // namespace

const Topology kMesh{swap_blocks, move_shares, broadcast};

}  // namespace brazen::comm
