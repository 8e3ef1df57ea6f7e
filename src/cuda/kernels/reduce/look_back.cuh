#pragma once

// A tile of a scan needs the total of all the tiles before it. Taking whichever running total
// happens to be ready would round differently from run to run, so totals form a fixed tree. A node
// of level 0 is a tile, and the last tile under a node of a higher level publishes it. The tiles
// before tile t are then covered by as many nodes on each level as t's digit there.

#include "cuda/kernels/reduce/combine.cuh"
#include "cuda/kernels/reduce/scan_args.h"

namespace brazen::cuda {

/// Numbers blocks in the order that they start, so that none waits for one that is not running.
__forceinline__ int64_t claim_tile(const TileChain& chain) {
  __shared__ unsigned ticket;
  if (chain.words == nullptr) return blockIdx.x;
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<unsigned*>(chain.words), 1);
  __syncthreads();
  return ticket;
}

/// Each word holds 32 bits of a state under a mark that it has been written, so it needs no fence.
template <class State>
struct ChainNode {
  static constexpr int kWords = sizeof(State) / 4;
  using Halves = Pack<uint32_t, kWords>;

  void publish(State state) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = uint64_t{1} << 32 | bit_cast<Halves>(state)[i];
  }

  State await() const {
    Halves halves;
    for (uint32_t is_ready = 0; is_ready == 0;) {
      is_ready = 1;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const uint64_t word = words[i];
        halves[i] = word;
        is_ready &= word >> 32;
      }
    }
    return bit_cast<State>(halves);
  }

  volatile uint64_t words[kWords];
};

/// Publishes a tile's total, and gives the total of the tiles before it. A line may be `width`
/// columns side by side. Whole warps call this, with as many lanes to a column as the radix.
template <class Scan, class State>
__forceinline__ State look_back(const TileChain& chain, int64_t line, int tile, int width,
                                State total) {
  const int radix = 1 << chain.radix_bits, lane = threadIdx.x & (radix - 1);
  auto* level = reinterpret_cast<ChainNode<State>*>(chain.words + kChainHeadWords) +
                line * chain.nodes * width + (threadIdx.x >> chain.radix_bits);
  State before = Scan::identity();
  bool is_last_under_node = true;
#pragma unroll 1
  for (int64_t count = chain.tiles.divisor, node = tile; count > 1; node >>= chain.radix_bits) {
    const int digit = node & (radix - 1);
    if (is_last_under_node && lane == 0) level[node * width].publish(total);
    __syncwarp();
    State siblings = Scan::identity();
    if (lane < digit) siblings = level[(node - digit + lane) * width].await();
    siblings = combine_lanes<Scan>(siblings, radix);
    before = Scan::combine(siblings, before);
    total = Scan::combine(siblings, total);
    is_last_under_node &= digit == radix - 1;
    level += count * width;
    count = (count + radix - 1) >> chain.radix_bits;
  }
  return before;
}

}  // namespace brazen::cuda
