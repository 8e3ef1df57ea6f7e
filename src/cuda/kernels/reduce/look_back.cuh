#pragma once

// A tile of a scan needs the total of all the tiles before it. Taking whichever running total
// happens to be ready would round differently from run to run, so totals form a fixed tree. A node
// of level 0 is a tile, and the last tile under a node of a higher level publishes it. The tiles
// before tile t are then covered by as many nodes on each level as t's digit there.

#include "cuda/kernels/reduce/combine.cuh"
#include "cuda/kernels/reduce/scan_args.h"

namespace brazen::cuda {

/// Clearing memory would double the cost of a small scan, so each launch marks these differently.
__device__ uint64_t standing_words[kStandingWords];

/// The block's tile. Blocks are numbered as they start, so none waits for one that cannot run.
__forceinline__ int64_t claim_tile(const TileChain& chain) {
  __shared__ unsigned ticket;
  if (chain.words == nullptr) return blockIdx.x;
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<unsigned*>(chain.words), 1);
  __syncthreads();
  return ticket;
}

/// In thread 0, the number of this launch among those that use the standing words. A launch's
/// blocks add 2^32 in all to the first of them.
__forceinline__ uint32_t count_launch(const TileChain& chain) {
  if (threadIdx.x != 0 || chain.words != nullptr || chain.tiles.divisor == 1) return 0;
  const uint64_t share = blockIdx.x == 0 ? (uint64_t{1} << 32) - (gridDim.x - 1) : 1;
  return atomicAdd(reinterpret_cast<unsigned long long*>(standing_words), share) >> 32;
}

/// Each word holds 32 bits of a state under the mark of its launch, so it needs no fence.
template <class State>
struct ChainNode {
  static constexpr int kWords = sizeof(State) / 4;
  using Halves = Pack<uint32_t, kWords>;

  void publish(State state, uint64_t mark) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = mark << 32 | bit_cast<Halves>(state)[i];
  }

  State await(uint32_t mark) const {
    Halves halves;
    for (bool is_ready = false; !is_ready;) {
      is_ready = true;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const uint64_t word = words[i];
        halves[i] = word;
        is_ready &= word >> 32 == mark;
      }
    }
    return bit_cast<State>(halves);
  }

  volatile uint64_t words[kWords];
};

/// Publishes a tile's total, and gives the total of the tiles before it. A line may be `width`
/// columns side by side. Whole warps call this, with as many lanes to a column as the radix.
template <class Scan, class State>
__forceinline__ State look_back(const TileChain& chain, uint32_t launch, int64_t line, int tile,
                                int width, State total) {
  const int radix = 1 << chain.radix_bits, lane = threadIdx.x & (radix - 1);
  const uint32_t mark = launch | 1U << 31;
  uint64_t* words = chain.words != nullptr ? chain.words : standing_words;
  auto* level = reinterpret_cast<ChainNode<State>*>(words + kChainHeadWords) +
                line * chain.nodes * width + (threadIdx.x >> chain.radix_bits);
  State before = Scan::identity();
  bool is_last_under_node = true;
#pragma unroll 1
  for (int64_t count = chain.tiles.divisor, node = tile; count > 1; node >>= chain.radix_bits) {
    const int digit = node & (radix - 1);
    if (is_last_under_node && lane == 0) level[node * width].publish(total, mark);
    __syncwarp();
    State siblings = Scan::identity();
    if (lane < digit) siblings = level[(node - digit + lane) * width].await(mark);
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
