#pragma once

// Tiles on sm_90's wgmma. Two groups of warps share a ring of x, which one thread keeps full with
// bulk copies. Each decodes a panel's weights while the tensor cores work on the panel before.

#include "cuda/kernels/quant/tensor_tile.cuh"

namespace brazen::cuda {

template <class T, int kTokens, bool kTranspose>
class WgmmaEngine {
 public:
  static constexpr int kPanels = panels_per_slot(kTokens, kTranspose);
  static constexpr int kPanelBytes = kTokens * kPanelRowBytes, kSlotBytes = kPanels * kPanelBytes;

  WgmmaEngine(const TensorTileArgs& args, const Panels& x, uint8_t* memory)
      : x_(x),
        memory_(shuffle_from(shared_address(memory), 0)),
        slots_(args.x_slots),
        is_sender_(shuffle_from(threadIdx.x, 0) == 0),
        unsent_(x.steps * (step_length(kTranspose) / kPanel / kPanels)) {
    __shared__ uint64_t barriers[2 * kMaxXSlots];
    barriers_ = shuffle_from(shared_address(barriers), 0);
    if (threadIdx.x == 0) {
#pragma unroll
      for (int slot = 0; slot < kMaxXSlots; ++slot) {
        full(slot).init(1);
        empty(slot).init(kTileThreads / kWarp);
      }
    }
    __syncthreads();
  }
  static int bytes(const TensorTileArgs& args) { return args.x_slots * kSlotBytes; }

  void start() {
#pragma unroll 1
    for (int slot = 0; is_sender_ && slot < slots_ && unsent_ > 0; ++slot) send(slot);
  }

  void begin_step(int) const { __syncwarp(); }

  void multiply(float (&sums)[kTokens / 8][4], const PanelOperands& a, int panel) {
    const int part = panel % kPanels;
    // Only the first part has to wait, but with no branch between two groups of wgmma the assembler
    // runs them one instruction at a time (its note C7513).
    full(now_.slot).wait(now_.parity);
    const uint32_t rows =
        (memory_ & 0x3ffff) / 16 + now_.slot * (kSlotBytes / 16) + part * (kPanelBytes / 16);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice)
      wgmma<T, kTokens>(sums, a[slice], wgmma_descriptor(rows + 2 * slice));
    wgmma_commit();
    wgmma_wait<1>();
    if (part == 0) recycle();
    if (part == kPanels - 1) {
      earlier_ = last_;
      last_ = now_;
      if (++now_.slot == slots_) now_ = {0, now_.parity ^ 1};
    }
  }

  void finish(float (&sums)[kTokens / 8][4]) const {
    wgmma_wait<0>();
    pin(sums);
  }

 private:
  struct Turn {
    int slot, parity;
  };

  Mbarrier full(int slot) const { return {barriers_ + 8 * slot}; }
  Mbarrier empty(int slot) const { return full(kMaxXSlots + slot); }

  void send(int slot) {
    if (elect_one()) {
      full(slot).arrive_expect_tx(kPanels * x_.bytes);
#pragma unroll
      for (int i = 0; i < kPanels; ++i)
        tma_load(memory_ + slot * kSlotBytes + i * kPanelBytes, x_.start + i * x_.stride, x_.bytes,
                 full(slot));
    }
    x_.start += kPanels * x_.stride;
    --unsent_;
  }

  /// This warp has finished with the last slot. The one before that is refilled, since by now the
  /// other warps have seldom to be waited for.
  void recycle() {
    if (last_.slot >= 0 && threadIdx.x % kWarp == 0) empty(last_.slot).arrive();
    if (is_sender_ && earlier_.slot >= 0 && unsent_ > 0) {
      empty(earlier_.slot).wait(earlier_.parity);
      send(earlier_.slot);
    }
  }

  Panels x_;
  uint32_t memory_, barriers_;
  int slots_;
  bool is_sender_;
  int unsent_;
  Turn now_{0, 0}, last_{-1, 0}, earlier_{-1, 0};
};

/// `kBlocks` share a multiprocessor's registers. With half of those, some formats spill.
template <class D, class T, bool kTranspose, int kTokens, int kBlocks>
__global__ void __launch_bounds__(kTileThreads, kBlocks)
    qmm_wgmma(const __grid_constant__ TensorTileArgs args) {
  multiply_tile<D, T, kTranspose, kTokens, WgmmaEngine<T, kTokens, kTranspose>>(args);
}

}  // namespace brazen::cuda
