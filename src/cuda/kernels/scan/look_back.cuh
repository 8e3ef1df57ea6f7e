#pragma once

// Decoupled look-back gives a tile the total of all the tiles before it, in a single pass. Taking
// whichever running total is ready would round differently from run to run, so here totals form a
// fixed tree. The last tile under a node publishes it, and tile t reads as many nodes on each level
// as t's digit there. With a radix of 4, tile 10 (digits 2, 2) reads the starred nodes:
//
//   level 1   [    0-3 *   ] [    4-7 *   ] [     8-11     ]
//   level 0   [0][1][2][3]   [4][5][6][7]   [8*][9*][10][11]

#include "cuda/kernels/scan/scanners.cuh"

namespace brazen::cuda {

/// Clearing memory would double the cost of a small scan, so each launch marks these differently.
__device__ uint64_t static_words[kStaticWords];

/// The block's tile. Blocks are numbered as they start, so none waits for one that cannot run.
__forceinline__ int64_t claim_tile(const LookBackArgs& args) {
  __shared__ unsigned ticket;
  if (args.words == nullptr) return blockIdx.x;
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<unsigned*>(args.words), 1);
  __syncthreads();
  return ticket;
}

/// In thread 0, the number of this launch among those that use the static words. A launch's blocks
/// add 2^32 in all to the first of them.
__forceinline__ uint32_t count_launch(const LookBackArgs& args) {
  if (threadIdx.x != 0 || args.words != nullptr || args.tiles.divisor == 1) return 0;
  const uint64_t share = blockIdx.x == 0 ? (uint64_t{1} << 32) - (gridDim.x - 1) : 1;
  return atomicAdd(reinterpret_cast<unsigned long long*>(static_words), share) >> 32;
}

/// Each word holds 32 bits of a state under the mark of its launch, so it needs no fence.
template <class State>
struct LookBackNode {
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

/// Publishes a tile's total, and writes the total of the tiles before it to `prefixes`. A line may
/// be `width` columns side by side. Whole warps call this, with as many lanes to a column as the
/// radix. The last of those gives the total.
template <class Scan, class State>
__forceinline__ void look_back(const LookBackArgs& args, uint32_t launch, int64_t line, int tile,
                               int width, State total, State* prefixes) {
  const int last = (1 << args.radix_bits) - 1;
  const int lane = threadIdx.x & last, column = threadIdx.x >> args.radix_bits;
  const uint32_t mark = launch | 1U << 31;
  uint64_t* words = args.words != nullptr ? args.words : static_words;
  auto* level = reinterpret_cast<LookBackNode<State>*>(words + kHeaderWords) +
                line * args.nodes * width + column;
  const Scan combine;
  State before = Scan::identity();
  bool publishes = lane == last;
#pragma unroll 1
  for (int64_t count = args.tiles.divisor, node = tile; count > 1; node >>= args.radix_bits) {
    const int digit = node & last;
    if (publishes) level[node * width].publish(total, mark);
    __syncwarp();
    State siblings = Scan::identity();
    if (lane < digit) siblings = level[(node - digit + lane) * width].await(mark);
    siblings = warp_scan(siblings, combine, lane, last + 1);
    before = combine(siblings, before);
    total = combine(siblings, total);
    publishes &= digit == last;
    level += count * width;
    count = (count + last) >> args.radix_bits;
  }
  if (lane == last) prefixes[column] = before;
}

}  // namespace brazen::cuda
