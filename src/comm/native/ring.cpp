// Collectives in which ranks talk only to their two neighbours.

#include "comm/native/algorithms.h"

namespace brazen::comm {
namespace {

/// The rank `steps` to the right, for up to a full turn either way.
int along(const Exchange& exchange, int steps) {
  return (exchange.rank + steps + exchange.size) % exchange.size;
}

/// Blocks travel half way round in each direction.
void exchange_blocks(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes) {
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

/// Takes one chunk of every shard round the ring, hop by hop, and then the next of its chunks.
/// Several of these are interleaved, so that one is reduced while the others are on the wire.
class Pipeline {
 public:
  Pipeline(Exchange& exchange, const Shards& shards, int way, size_t first, size_t stride,
           Byte* scratch)
      : exchange_(exchange),
        shards_(shards),
        way_(way),
        index_(first),
        stride_(stride),
        reducing_hops_(shards.reduce ? exchange.size - 1 : 0),
        hops_(reducing_hops_ + (shards.gathered ? exchange.size - 1 : 0)),
        partial_(scratch),
        incoming_(scratch + shards.largest_chunk()) {}

  bool is_done() const { return index_ >= shards_.chunks(); }

  void start_hop() {
    const int next = along(exchange_, way_), previous = along(exchange_, -way_);
    if (hop_ < reducing_hops_) {
      const auto passed = chunk_behind(hop_ + 1);
      sent_ = exchange_.send(next, hop_ == 0 ? shards_.in + passed.offset : partial_, passed.bytes);
      received_ = exchange_.recv(previous, incoming_, chunk_behind(hop_ + 2).bytes);
    } else {
      const int hop = hop_ - reducing_hops_;
      const auto passed = chunk_behind(hop), taken = chunk_behind(hop + 1);
      sent_ = exchange_.send(next, shards_.gathered + passed.offset, passed.bytes);
      received_ = exchange_.recv(previous, shards_.gathered + taken.offset, taken.bytes);
    }
  }

  void finish_hop() {
    exchange_.wait(received_);
    if (sent_ && sent_->pending > 0) exchange_.wait(sent_);
    if (hop_ < reducing_hops_) {
      const auto taken = chunk_behind(hop_ + 2);
      Byte* result = hop_ + 1 == reducing_hops_ ? shards_.own + index_ * kChunkBytes : partial_;
      shards_.reduce(incoming_, shards_.in + taken.offset, result, taken.bytes);
    }
    if (++hop_ < hops_) return;
    hop_ = 0;
    index_ += stride_;
  }

 private:
  Shards::Chunk chunk_behind(int steps) const {
    return shards_.chunk(along(exchange_, -way_ * steps), index_);
  }

  Exchange& exchange_;
  const Shards& shards_;
  int way_;
  size_t index_, stride_;
  int reducing_hops_, hops_, hop_ = 0;
  Byte *partial_, *incoming_;
  Exchange::Request sent_ = nullptr, received_ = nullptr;
};

void exchange_shards(Exchange& exchange, const Shards& shards) {
  // Between two ranks, one way round already uses the link in both directions.
  const size_t ways = exchange.size > 2 ? 2 : 1;
  const size_t count = std::min(2 * ways, shards.chunks());
  const size_t room = 2 * shards.largest_chunk();
  Byte* scratch = exchange.scratch(count * room);
  std::vector<Pipeline> pipelines;
  pipelines.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    pipelines.emplace_back(exchange, shards, i % ways == 0 ? 1 : -1, i, count, scratch + i * room);
    pipelines.back().start_hop();
  }
  while (!pipelines.front().is_done()) {
    for (Pipeline& pipeline : pipelines) {
      if (pipeline.is_done()) continue;
      pipeline.finish_hop();
      if (!pipeline.is_done()) pipeline.start_hop();
    }
  }
}

/// Each rank passes a chunk on while the next arrives.
void broadcast(Exchange& exchange, Byte* data, size_t bytes, int root) {
  constexpr size_t kWindow = 4;
  const int left = along(exchange, -1), right = along(exchange, 1);
  const size_t chunks = (bytes + kChunkBytes - 1) / kChunkBytes;
  const auto length = [&](size_t i) { return std::min(kChunkBytes, bytes - i * kChunkBytes); };
  Exchange::Request received[kWindow] = {}, sent[kWindow] = {};
  for (size_t i = 0, asked = 0; i < chunks; ++i) {
    for (; exchange.rank != root && asked < std::min(chunks, i + kWindow); ++asked) {
      received[asked % kWindow] = exchange.recv(left, data + asked * kChunkBytes, length(asked));
    }
    exchange.wait(received[i % kWindow]);
    if (right == root) continue;
    exchange.wait(sent[i % kWindow]);
    sent[i % kWindow] = exchange.send(right, data + i * kChunkBytes, length(i));
  }
}

}  // namespace

const Topology kRing{exchange_blocks, exchange_shards, broadcast};

}  // namespace brazen::comm
