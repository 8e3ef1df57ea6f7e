#pragma once

// The quantized gemm on tensor cores, as out^T = W x^T, so that the tokens are the narrow operand:
//
//   W --cp.async--> stages (weight_loader) --> registers (fragment_decoder) --+
//                                                                             MMA --> epilogue
//   x --prologue--> panels --cp.async or TMA--> stages (the atom's) ----------+
//
// An `Atom` is one architecture's MMA, with the stages of x that it reads. It has:
//
//   Atom(x, stages), kStageBytes        Its stages lie at the start of shared memory.
//   start()                             Starts the first copies of x.
//   begin_step(step)                    Copies that it starts are committed with the next weights.
//   multiply(sums, a, step, panel)      For each panel of a step.
//   finish(sums)

#include "cuda/kernels/pipeline/multistage.cuh"
#include "cuda/kernels/quant/gemm/fragment_decoder.cuh"

namespace brazen::cuda {

/// A block's part of x. Rows past its tokens hold anything, and spoil only their own sums.
struct Panels {
  const uint8_t* start;
  int64_t stride;
  int bytes;  ///< Of a panel.
  int steps;
};

template <class D, class T, bool kTranspose, int kTokens, class Atom, class Epilogue>
__forceinline__ void tensor_core_gemm(const auto& args) {
  constexpr int kStep = step_length(kTranspose);
  using Weights = WeightLoader<D, kTranspose>;

  // Find the tile. The last block always awaits the inputs, so that no kernel overtakes this one.
  const bool is_last = blockIdx.x == gridDim.x - 1;
  const Tile tile(args);
  if (tile.tokens < args.min_tokens || tile.tokens > kTokens) {
    if (is_last) await_inputs_first();
    return;
  }
  const int steps = (tile.k_end - tile.k_begin + kStep - 1) / kStep, stages = args.weight_stages;
  // Shared memory is [stages of x | stages of weights | for x @ W, a step's decoded weights].
  uint8_t* const after_x = shared_memory<uint8_t>() + args.x_stages * Atom::kStageBytes;
  Weights weights(tile, after_x);
  FragmentDecoder<D, T, kTranspose> fragments(tile, after_x + stages * Weights::kStageBytes);
  Atom atom({args.panels + tile.k_begin / kPanel * args.panel_bytes + tile.first * kPanelRowBytes,
             args.panel_bytes, tile.tokens * kPanelRowBytes, steps},
            args.x_stages);

  // Fill the pipeline. Unless this starts early, the prologue has awaited all before it, so only x
  // has to wait. A second launch, for the small tiles, starts once the first has done that, and may
  // fill its last wave.
  const auto start_x = [&] {
    if (kTokens == args.tile_tokens || is_last) await_inputs_first();
    atom.start();
  };
  Multistage<kMaxWeightStages> pipeline(stages);
  if (args.starts_early) start_x();
  pipeline.prime([&](int stage) { weights.copy_if(stage < steps, stage); }, 0);
  if (!args.starts_early) start_x();

  // Main loop.
  Fragment<kTokens> sums = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = pipeline.take(0);
    atom.begin_step(step);
    fragments.fetch(weights, step, stage);
#pragma unroll
    for (int panel = 0; panel < kStep / kPanel; ++panel) {
      PanelFragments a;
      fragments.decode(panel, a);
      atom.multiply(sums, a, step, panel);
      if (panel > 0) continue;
      // The stage is in registers, and the tensor cores have something to do.
      __syncwarp();
      pipeline.fill([&](int) { weights.copy_if(step + stages < steps, stage); });
    }
  }
  atom.finish(sums);

  // Epilogue. A fragment's rows are columns of the output.
  finish_tile<Epilogue>(args, tile, sums, [&](int i, int j) {
    return int2{fragments.output_column(j / 2), 8 * i + lane_column() + j % 2};
  });
}

}  // namespace brazen::cuda
