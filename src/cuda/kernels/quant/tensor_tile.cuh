#pragma once

// The product on tensor cores, as out^T = W x^T: decoded weights are the operand in registers, and
// tokens the narrow one in shared memory. An `Engine` brings x and multiplies:
//
//   Engine(args, x, memory)    Before `await_inputs`.
//   bytes(args)                Its share of shared memory.
//   start()                    Starts the first copies of x.
//   begin_step(step)           After a step's copies have come. Any that it starts join the group
//   of
//                              the weights `args.weight_slots` steps ahead.
//   multiply(sums, a, panel)   For each panel of a step.
//   finish(sums)

#include "cuda/kernels/quant/operands.cuh"

namespace brazen::cuda {

/// A block's part of the arranged x.
struct Panels {
  const uint8_t* start;
  int64_t stride;
  int bytes;  ///< Of a panel. Rows past a tile's tokens hold anything, and spoil only their own
              ///< sums.
  int steps;
};

__forceinline__ void await_all_copies_but(int pending) {
  static_assert(kMaxWeightSlots == 4);
  cp_async_wait<3>();
  if (pending == 3) return;
  cp_async_wait<2>();
  if (pending == 2) return;
  cp_async_wait<1>();
  if (pending == 0) cp_async_wait<0>();
}

/// Turns the sums into rows of the output through shared memory.
template <class T, class Operands, int kTiles>
__forceinline__ void store_tile(const Tiling& tiling, const Tile& tile,
                                const float (&sums)[kTiles][4], uint8_t* memory) {
  __syncthreads();
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    uint8_t* const place =
        memory + threadIdx.x % 4 * 2 * kTileRowBytes + 2 * Operands::column_of(which);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const uint32_t pair = narrow_pair<T>(sums[i][2 * which], sums[i][2 * which + 1]);
      *reinterpret_cast<uint16_t*>(place + 8 * i * kTileRowBytes) = pair;
      *reinterpret_cast<uint16_t*>(place + (8 * i + 1) * kTileRowBytes) = pair >> 16;
    }
  }
  constexpr int kLanes = kTileColumns / 8;
  __shared__ T* rows[8 * kTiles];
  if (threadIdx.x < tile.tokens) rows[threadIdx.x] = out_row<T>(tiling, tile.first + threadIdx.x);
  __syncthreads();
  const int along = threadIdx.x % kLanes * 8;
  const int64_t column = tile.column + along;
#pragma unroll 1
  for (int token = threadIdx.x / kLanes; token < tile.tokens; token += kTileThreads / kLanes) {
    const auto pack =
        load_pack<8>(reinterpret_cast<const T*>(memory + token * kTileRowBytes) + along);
    store_some(rows[token] + column, pack, tiling.products.n - column);
  }
}

template <class D, class T, bool kTranspose>
auto operands_for(const Tile& tile, uint8_t* memory) {
  if constexpr (kTranspose) {
    return RowOperands<D, T>(tile, memory);
  } else {
    return ColumnOperands<D, T>(tile, memory);
  }
}

template <class D, class T, bool kTranspose, int kTokens, class Engine>
__forceinline__ void multiply_tile(const TensorTileArgs& args) {
  constexpr int kStep = step_length(kTranspose);
  using Ring = WeightRing<D, kTranspose>;
  // Unless this starts early, qmm_arrange has awaited all before it, so only x has to wait. A
  // second launch, for the small tiles, starts once the first has done that, and may fill its last
  // wave. The last block always waits, so that no kernel can overtake these.
  const bool is_last = blockIdx.x == gridDim.x - 1;
  const Tile tile(args.tiling);
  if (tile.tokens < args.fewest || tile.tokens > kTokens) {
    if (is_last) await_inputs_first();
    return;
  }
  extern __shared__ uint8_t tile_memory[];
  uint8_t* const memory = tile_memory + (0 - shared_address(tile_memory)) % kSharedAlignment;
  const int steps = (tile.k_end - tile.k_begin + kStep - 1) / kStep, slots = args.weight_slots;
  Ring ring(tile, memory + Engine::bytes(args));
  auto operands =
      operands_for<D, T, kTranspose>(tile, memory + Engine::bytes(args) + slots * Ring::kSlotBytes);
  Engine engine(
      args,
      {args.arranged + tile.k_begin / kPanel * args.panel_bytes + tile.first * kPanelRowBytes,
       args.panel_bytes, tile.tokens * kPanelRowBytes, steps},
      memory);
  const auto start_x = [&] {
    if (kTokens == args.tiling.tokens || is_last) await_inputs_first();
    engine.start();
  };
  if (args.starts_early) start_x();
#pragma unroll 1
  for (int step = 0; step < slots; ++step) {
    if (step < steps) ring.fill(step);
    cp_async_commit();
  }
  if (!args.starts_early) start_x();

  float sums[kTokens / 8][4] = {};
#pragma unroll 1
  for (int step = 0, slot = 0; step < steps; ++step, slot = slot + 1 == slots ? 0 : slot + 1) {
    await_all_copies_but(slots - 1);
    engine.begin_step(step);
    operands.fetch(ring, step, slot);
    operands.share();
#pragma unroll
    for (int panel = 0; panel < kStep / kPanel; ++panel) {
      PanelOperands a;
      operands.get(panel, a);
      engine.multiply(sums, a, panel);
      if (panel > 0) continue;
      // The slot is in registers, and the tensor cores have something to do.
      __syncwarp();
      if (step + slots < steps) ring.fill(slot);
      cp_async_commit();
    }
  }
  engine.finish(sums);
  if (join_splits(args.tiling, sums))
    store_tile<T, decltype(operands)>(args.tiling, tile, sums, memory);
}

}  // namespace brazen::cuda
