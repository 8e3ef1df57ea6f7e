#pragma once

// Convolution of half types as a product whose rows of patches are gathered as they are needed.

#include "cuda/kernels/dense/conv.cuh"
#include "cuda/kernels/dense/tensor_core_tile.cuh"

namespace brazen::cuda {

/// The patches of the positions from `first` on. The sum runs over taps, and then channels.
template <class T, int kAxes>
struct Patches {
  const ImplicitConvArgs& args;
  const T* input;  ///< At the group's first channel.
  int64_t first;
};

/// A chunk lies within one tap's channels, and all of a thread's chunks in a step share that tap.
template <class Map, class T, int kAxes>
class Loader<Map, Patches<T, kAxes>> {
  static constexpr int kThreads = Map::kDown * Map::kAcross, kRows = Map::kSlots * Map::kDown;

 public:
  Loader(const Patches<T, kAxes>& patches, const Matrices&) : args_(patches.args) {
    // Each patch is worked out once, and then handed to the threads that read it.
    __shared__ const T* starts[kRows];
    __shared__ unsigned inside[kRows];
    for (int row = threadIdx.x; row < kRows; row += kThreads) {
      const Position<kAxes> position(args_.window, patches.first + row);
      int64_t offset = position.rest * args_.window.image_stride;
      unsigned bits = 0;
#pragma unroll
      for (int i = 0, bit = 0; i < kAxes; ++i) {
        const WindowAxis& axis = args_.window.axes[i];
        uint64_t at = axis.origin + position.at[i] * axis.step;
        offset += at * axis.input_stride;
#pragma unroll 1
        for (int tap = 0; tap < axis.taps.divisor; ++tap, at += axis.gap) {
          bits |= unsigned{at < axis.length} << bit++;
        }
      }
      starts[row] = patches.input + offset;
      inside[row] = patches.first + row < args_.problem.rows[0] ? bits : 0;
    }
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < Map::kSlots; ++slot) {
      starts_[slot] = starts[Map::row(slot)];
      inside_[slot] = inside[Map::row(slot)];
    }
  }

  static constexpr bool is_regular(const KStep&) { return true; }
  static void for_each_chunk(const KStep&, auto) {}

  __forceinline__ void for_each_source(const KStep& step, auto take) const {
    int rest = step.begin + Map::k(0);
    int64_t offset = args_.channels.split(rest);
    unsigned needed = 0;
#pragma unroll
    for (int i = 0, bit = 0; i < kAxes; ++i) {
      const WindowAxis& axis = args_.window.axes[i];
      const int tap = axis.taps.split(rest);
      offset += tap * (axis.gap * axis.input_stride);
      needed |= 1U << (bit + tap);
      bit += axis.taps.divisor;
    }
#pragma unroll
    for (int slot = 0; slot < Map::kSlots; ++slot) {
      take(slot, starts_[slot] + offset, rest == 0 && (inside_[slot] & needed) == needed);
    }
  }

 private:
  const ImplicitConvArgs& args_;
  const T* starts_[Map::kSlots];
  /// A bit for each tap of each axis, set if it lands inside the input.
  unsigned inside_[Map::kSlots];
};

/// The batch is the groups.
template <class Tile, class Epilogue, int kAxes>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void implicit_gemm_conv(
    const __grid_constant__ ImplicitConvArgs args) {
  using T = typename Tile::Left;
  const BlockTile<Tile> tile(args.problem);
  const Patches<T, kAxes> patches{args, matrix_at<T>(args.problem, 0, tile.matrix), tile.row};
  await_inputs();
  Tile::run(args.problem, patches, tile.b(), KRange{0, args.problem.k},
            tile.template epilogue<Epilogue>());
}

}  // namespace brazen::cuda
