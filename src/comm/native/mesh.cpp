// Collectives in which every rank talks to every other.

#include "comm/native/algorithms.h"

namespace brazen::comm {
namespace {

/// Each rank starts with its own right neighbour, so that not all call on the same one.
template <class Visit>
void for_peers(const Exchange& exchange, const Visit& visit) {
  for (int step = 1; step < exchange.size; ++step) visit((exchange.rank + step) % exchange.size);
}

void exchange_blocks(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes) {
  for_peers(exchange, [&](int peer) { exchange.send(peer, own, bytes); });
  for_peers(exchange, [&](int peer) { exchange.recv(peer, blocks + peer * bytes, bytes); });
  exchange.wait_for_all();
}

/// A chunk of each shard goes straight to its owner, who reduces it and sends it back. The next
/// chunk is on the wire meanwhile.
void exchange_shards(Exchange& exchange, const Shards& shards) {
  const size_t room = exchange.size * shards.largest_chunk();
  Byte* scratch = shards.reduce ? exchange.scratch(2 * room) : nullptr;
  std::vector<Exchange::Request> scattered[2], gathered[2];
  const auto finish = [&](std::vector<Exchange::Request>& requests) {
    for (const Exchange::Request request : requests) exchange.wait(request);
    requests.clear();
  };
  const auto scatter = [&](size_t index) {
    const size_t bytes = shards.chunk(exchange.rank, index).bytes;
    for_peers(exchange, [&](int peer) {
      const auto theirs = shards.chunk(peer, index);
      auto& requests = scattered[index % 2];
      requests.push_back(exchange.recv(peer, scratch + index % 2 * room + peer * bytes, bytes));
      requests.push_back(exchange.send(peer, shards.in + theirs.offset, theirs.bytes));
    });
  };

  if (shards.reduce) scatter(0);
  for (size_t index = 0; index < shards.chunks(); ++index) {
    const auto own = shards.chunk(exchange.rank, index);
    if (shards.reduce) {
      if (index + 1 < shards.chunks()) scatter(index + 1);
      finish(scattered[index % 2]);
      fold(exchange, shards.reduce, shards.in + own.offset, scratch + index % 2 * room, own.bytes,
           shards.own + index * kChunkBytes);
    }
    if (!shards.gathered) continue;
    auto& requests = gathered[index % 2];
    finish(requests);
    for_peers(exchange, [&](int peer) {
      const auto theirs = shards.chunk(peer, index);
      requests.push_back(exchange.recv(peer, shards.gathered + theirs.offset, theirs.bytes));
      requests.push_back(exchange.send(peer, shards.gathered + own.offset, own.bytes));
    });
  }
}

void broadcast(Exchange& exchange, Byte* data, size_t bytes, int root) {
  // Round the ring, the root sends its data once instead of to every rank.
  if (bytes > kChunkBytes) {
    kRing.broadcast(exchange, data, bytes, root);
  } else if (exchange.rank == root) {
    for_peers(exchange, [&](int peer) { exchange.send(peer, data, bytes); });
  } else {
    exchange.recv(root, data, bytes);
  }
}

}  // namespace

const Topology kMesh{exchange_blocks, exchange_shards, broadcast};

}  // namespace brazen::comm
