#pragma once

// Convolution of half types as a product whose rows of patches are gathered as they are needed.

#include "cuda/kernels/dense/conv.cuh"
#include "cuda/kernels/dense/group_tile.cuh"
#include "cuda/kernels/dense/tensor_tile.cuh"

namespace brazen::cuda {

/// The patches of the positions from `first` on. The depth runs over taps, and then channels.
template <class T, int kAxes>
struct Patches {
  const ImplicitConvArgs& args;
  const T* input;  ///< At the group's first channel.
  int64_t first;
};

/// A chunk lies within one tap's channels, and all of a thread's chunks in a step share that tap.
template <class F, int kLines, int kDepth, int kThreads, class T, int kAxes>
class Fetcher<F, kLines, kDepth, kThreads, Patches<T, kAxes>>
    : public Slots<F, kLines, kDepth, kThreads> {
  using Base = Slots<F, kLines, kDepth, kThreads>;

 public:
  Fetcher(const Patches<T, kAxes>& patches, int64_t) : args_(patches.args) {
    // Each patch is worked out once, and then handed to the threads that read it.
    __shared__ const T* starts[kLines];
    __shared__ unsigned inside[kLines];
    for (int line = threadIdx.x; line < kLines; line += kThreads) {
      const Position<kAxes> position(args_.window, patches.first + line);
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
      starts[line] = patches.input + offset;
      inside[line] = patches.first + line < args_.operands.lines[0] ? bits : 0;
    }
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < Base::kSlots; ++slot) {
      starts_[slot] = starts[Base::line(slot)];
      inside_[slot] = inside[Base::line(slot)];
    }
  }

  static constexpr bool is_regular(const DepthStep&) { return true; }
  static void for_each_chunk(const DepthStep&, auto) {}

  __forceinline__ void for_each_source(const DepthStep& step, auto take) const {
    int rest = step.begin + Base::depth(0);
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
    for (int slot = 0; slot < Base::kSlots; ++slot) {
      take(slot, starts_[slot] + offset, rest == 0 && (inside_[slot] & needed) == needed);
    }
  }

 private:
  const ImplicitConvArgs& args_;
  const T* starts_[Base::kSlots];
  /// A bit for each tap of each axis, set if it lands inside the input.
  unsigned inside_[Base::kSlots];
};

/// The batch is the groups.
template <class Tile, int kAxes>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void implicit_conv(
    const __grid_constant__ ImplicitConvArgs args) {
  using T = typename Tile::Left;
  const Operands& x = args.operands;
  const auto [group, first_row, first_column] = Corner<Tile>(x);
  const T* input = static_cast<const T*>(args.window.input) + group * args.channels.divisor;
  const T* weights = static_cast<const T*>(x.factors[1].data) + group * x.lines[1] * x.depth;
  await_inputs();
  Tile::run(x, Patches<T, kAxes>{args, input, first_row}, lines_from(x, 1, weights, first_column),
            DepthRange{0, x.depth},
            Place<T>(x, static_cast<T*>(x.out.data) + group * x.lines[1], first_row, first_column));
}

}  // namespace brazen::cuda
