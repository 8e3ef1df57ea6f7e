#pragma once

// The collectives over a ring and over a mesh. Ranks end with the same bits because each element is
// either reduced on one rank and copied to the rest, or reduced on all in the same order.
//
// Every algorithm starts by sending to the right neighbour and receiving from the left one, so
// ranks that disagree on a call compare signatures even if they chose different algorithms.

#include <algorithm>

#include "comm/exchange.h"
#include "comm/reduce.h"

namespace brazen::comm {

/// Large buffers move in pieces that stay in the cache from arriving to being sent on.
inline constexpr size_t kPieceBytes = 256 << 10;

/// A buffer cut into a share for each rank. Shares are reduced to their owners, gathered from them,
/// or both.
struct Shares {
  size_t total, share;  ///< Bytes. The last shares may fall short.
  Reducer reduce;       ///< If set, `in` is reduced, and this rank's share goes to `own`.
  const Byte* in;
  Byte* own;
  Byte* gathered;  ///< If set, it gets all shares. `own` is its place in it.

  struct Piece {
    size_t offset, bytes;
  };
  size_t pieces() const { return (share + kPieceBytes - 1) / kPieceBytes; }
  size_t largest_piece() const { return std::min(share, kPieceBytes); }
  Piece piece(int owner, size_t index) const {
    const size_t begin = std::min(total, owner * share + index * kPieceBytes);
    return {begin, std::min({total, (owner + 1) * share, begin + kPieceBytes}) - begin};
  }
};

struct Topology {
  /// Sends `own`, and puts each other rank's block in its place in `blocks`, in the fewest steps.
  void (*swap_blocks)(Exchange& exchange, const Byte* own, Byte* blocks, size_t bytes);
  void (*move_shares)(Exchange& exchange, const Shares& shares);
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
