#pragma once

// The quantized gemm on sm_90's wgmma. Two warpgroups share a ring of x, which their first warp
// keeps full by TMA. Each decodes a panel's weights while the tensor cores work on the panel
// before.

#include "cuda/kernels/pipeline/ring.cuh"
#include "cuda/kernels/quant/gemm/mainloop.cuh"

namespace brazen::cuda {

template <class T, int kTokens, bool kTranspose>
class WgmmaAtom {
 public:
  static constexpr int kPanels = sm90_stage_panels(kTokens, kTranspose);
  static constexpr int kPanelBytes = kTokens * kPanelRowBytes, kStageBytes = kPanels * kPanelBytes;

  // The shuffles let the compiler keep these values in uniform registers.
  WgmmaAtom(const Panels& x, int stages)
      : x_(x),
        memory_(shuffle_from(shared_address(shared_memory()), 0)),
        stages_(stages),
        unsent_(warp_in_block() == 0 ? x.steps * kStagesPerStep : 0),
        reading_(shuffle_from(barriers(), 0), stages),
        previous_(reading_),
        filling_(reading_) {
    reading_.init(1, kGemmThreads / kWarp);
    __syncthreads();
  }

  void start() {
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) produce();
  }

  void begin_step(int) const { __syncwarp(); }

  void multiply(Fragment<kTokens>& sums, const PanelFragments& a, int step, int panel) {
    const int part = panel % kPanels, stages_read = step * kStagesPerStep + panel / kPanels;
    // Only the first part has to wait, but with no branch between two groups of wgmma the assembler
    // runs them one instruction at a time (its note C7513).
    reading_.wait();
    const uint32_t rows = (memory_ & 0x3ffff) / 16 + reading_.stage() * (kStageBytes / 16) +
                          part * (kPanelBytes / 16);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k) wgmma<T, kTokens>(sums, a[k], wgmma_descriptor(rows + 2 * k));
    wgmma_commit();
    wgmma_wait<1>();
    // This warp has now finished with the previous stage. The one before that is refilled, since
    // the other warps have seldom to be waited for by then. The warp is converged, and `release`
    // would cost a branch.
    if (part == 0 && stages_read >= 1 && threadIdx.x % kWarp == 0) previous_.empty().arrive();
    if (part == 0 && stages_read >= 2) produce();
    if (part == kPanels - 1) {
      previous_ = reading_;
      reading_.advance();
    }
  }

  void finish(Fragment<kTokens>& sums) const {
    wgmma_wait<0>();
    pin(sums);
  }

 private:
  static constexpr int kStagesPerStep = step_length(kTranspose) / kPanel / kPanels;

  static uint32_t barriers() {
    __shared__ alignas(8) char memory[kMaxXStages * Ring::kBarrierBytes];
    return shared_address(memory);
  }

  void produce() {
    if (unsent_ == 0) return;
    filling_.acquire();
    if (elect_one()) {
      filling_.full().arrive_expect_tx(kPanels * x_.bytes);
#pragma unroll
      for (int i = 0; i < kPanels; ++i)
        tma_load(memory_ + filling_.stage() * kStageBytes + i * kPanelBytes,
                 x_.start + i * x_.stride, x_.bytes, filling_.full());
    }
    filling_.advance();
    x_.start += kPanels * x_.stride;
    --unsent_;
  }

  Panels x_;
  uint32_t memory_;
  int stages_;
  int unsent_;  ///< The stages that this warp has yet to fill.
  Ring reading_, previous_, filling_;
};

/// `kBlocks` share a multiprocessor's registers. With half of those, some formats spill.
template <class D, class T, bool kTranspose, class Epilogue, int kTokens, int kBlocks,
          class Args = QuantGemmArgs>
__global__ void __launch_bounds__(kGemmThreads, kBlocks)
    sm90_gemm(const __grid_constant__ Args args) {
  tensor_core_gemm<D, T, kTranspose, kTokens, WgmmaAtom<T, kTokens, kTranspose>, Epilogue>(args);
}

}  // namespace brazen::cuda
