#pragma once

// The collectives over a ring and over a mesh. Ranks end with the same bits because each element is
// either reduced on one rank and copied to the rest, or reduced on all in the same order.
//
// Every algorithm starts by sending to the right neighbour and receiving from the left one, so
// ranks that disagree on a call compare signatures even if they chose different algorithms.

#include <algorithm>

#include "comm/native/exchange.h"
#include "comm/reduce.h"

namespace brazen::comm {

/// Large buffers move in chunks that stay in the cache from arriving to being sent on.
inline constexpr size_t kChunkBytes = 256 << 10;

/// A buffer cut into a shard for each rank. Shards are reduced to their owners (reduce-scatter),
/// gathered from them (all-gather), or both (all-reduce).
struct Shards {
  size_t total, shard;  ///< Bytes. The last shards may fall short.
  Reducer reduce;       ///< If set, `in` is reduced, and this rank's shard goes to `own`.
  const Byte* in;
  Byte* own;
  Byte* gathered;  ///< If set, it gets all shards. `own` is its place in it.

  struct Chunk {
    size_t offset, bytes;
  };
  size_t chunks() const { return (shard + kChunkBytes - 1) / kChunkBytes; }
  size_t largest_chunk() const { return std::min(shard, kChunkBytes); }
  Chunk chunk(int owner, size_t index) const {
    const size_t begin = std::min(total, owner * shard + index * kChunkBytes);
    return {begin, std::min({total, (owner + 1) * shard, begin + kChunkBytes}) - begin};
  }
};

struct Topology {
  /// Sends `own`, and puts each other rank's block in its place in `blocks`, in the fewest steps.
  void (*exchange_blocks)(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes);
  void (*exchange_shards)(Exchange& exchange, const Shards& shards);
  void (*broadcast)(Exchange& exchange, Byte* data, size_t bytes, int root);
};

extern const Topology kRing, kMesh;

/// Reduces the ranks' blocks in order into `out`, which may be `own`. This rank's place in `blocks`
/// is not read, and holds the partial results.
inline void fold(const Exchange& exchange, Reducer reduce, const Byte* own, Byte* blocks,
                 size_t bytes, Byte* out) {
  const auto block = [&](int rank) { return rank == exchange.rank ? own : blocks + rank * bytes; };
  const Byte* partial = block(0);
  for (int rank = 1; rank < exchange.size; ++rank) {
    Byte* result = rank + 1 == exchange.size ? out : blocks + exchange.rank * bytes;
    reduce(partial, block(rank), result, bytes);
    partial = result;
  }
}

}  // namespace brazen::comm
