#pragma once

// Tiles on mma.sync, from sm_80 on. A step's x comes with its weights, in a ring one slot longer.

#include "cuda/kernels/quant/tensor_tile.cuh"

namespace brazen::cuda {

template <class T, int kTokens, bool kTranspose>
class MmaEngine {
 public:
  static constexpr int kPanels = step_length(kTranspose) / kPanel;
  static constexpr int kPanelBytes = kTokens * kPanelRowBytes, kSlotBytes = kPanels * kPanelBytes;

  MmaEngine(const TensorTileArgs& args, const Panels& x, uint8_t* memory)
      : x_(x), memory_(memory), slots_(args.x_slots), slot_(slots_ - 1) {}
  static int bytes(const TensorTileArgs& args) { return args.x_slots * kSlotBytes; }

  void start() const {
#pragma unroll 1
    for (int step = 0; step + 1 < slots_; ++step) start_copy(step, step);
    cp_async_commit();
    cp_async_wait<0>();
  }

  void begin_step(int step) {
    __syncthreads();
    start_copy(step + slots_ - 1, slot_);
    slot_ = slot_ + 1 == slots_ ? 0 : slot_ + 1;
  }

  void multiply(float (&sums)[kTokens / 8][4], const PanelOperands& a, int panel) const {
    const int lane = threadIdx.x % kWarp;
    const uint32_t row = shared_address(memory_) + slot_ * kSlotBytes + panel * kPanelBytes +
                         lane % 8 * kPanelRowBytes;
#pragma unroll
    for (int slice = 0; slice < 4; slice += 2) {
#pragma unroll
      for (int i = 0; i < kTokens / 8; ++i) {
        uint32_t b[4];
        ldmatrix(b, row + 8 * i * kPanelRowBytes + ((2 * slice + lane / 8) ^ lane % 8) * 16);
        mma<T>(sums[i], a[slice], b[0], b[1]);
        mma<T>(sums[i], a[slice + 1], b[2], b[3]);
      }
    }
  }

  void finish(float (&)[kTokens / 8][4]) const {}

 private:
  void start_copy(int step, int slot) const {
    if (step >= x_.steps) return;
    constexpr int kThreads = kTileThreads / kPanels;
    const int panel = threadIdx.x / kThreads, first = threadIdx.x % kThreads * 16;
    const uint8_t* const source = x_.start + (int64_t{step} * kPanels + panel) * x_.stride + first;
    uint8_t* const place = memory_ + slot * kSlotBytes + panel * kPanelBytes + first;
#pragma unroll
    for (int at = 0; at < kPanelBytes; at += 16 * kThreads) {
      if (first + at < x_.bytes) cp_async(place + at, source + at);
    }
  }

  Panels x_;
  uint8_t* memory_;
  int slots_, slot_;
};

template <class D, class T, bool kTranspose, int kTokens>
__global__ void __launch_bounds__(kTileThreads, 2)
    qmm_mma(const __grid_constant__ TensorTileArgs args) {
  multiply_tile<D, T, kTranspose, kTokens, MmaEngine<T, kTokens, kTranspose>>(args);
}

}  // namespace brazen::cuda
