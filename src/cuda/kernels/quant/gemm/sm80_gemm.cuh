#pragma once

// The quantized gemm on mma.sync, from sm_80 on. A step's x comes by cp.async with its weights. The
// whole block reads x, so that has one stage more.

#include "cuda/kernels/quant/gemm/mainloop.cuh"

namespace brazen::cuda {

template <class T, int kTokens, bool kTranspose>
class MmaAtom {
 public:
  static constexpr int kPanels = step_length(kTranspose) / kPanel;
  static constexpr int kPanelBytes = kTokens * kPanelRowBytes, kStageBytes = kPanels * kPanelBytes;

  MmaAtom(const Panels& x, int stages) : x_(x), stages_(stages), stage_(stages - 1) {}

  void start() const {
#pragma unroll 1
    for (int step = 0; step + 1 < stages_; ++step) copy(step, step);
    cp_async_commit();
    cp_async_wait<0>();
  }

  void begin_step(int step) {
    __syncthreads();
    copy(step + stages_ - 1, stage_);
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
  }

  void multiply(Fragment<kTokens>& sums, const PanelFragments& a, int, int panel) const {
    const int lane = threadIdx.x % kWarp;
    const uint32_t rows = shared_address(panel_at(stage_, panel));
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
#pragma unroll
      for (int i = 0; i < kTokens / 8; ++i) {
        uint32_t b[4];
        ldmatrix(b, rows + 8 * i * kPanelRowBytes + swizzled(lane % 8, 2 * k + lane / 8));
        mma<T>(sums[i], a[k], b[0], b[1]);
        mma<T>(sums[i], a[k + 1], b[2], b[3]);
      }
    }
  }

  void finish(Fragment<kTokens>&) const {}

 private:
  static char* panel_at(int stage, int panel) {
    return shared_memory() + stage * kStageBytes + panel * kPanelBytes;
  }

  void copy(int step, int stage) const {
    if (step >= x_.steps) return;
    constexpr int kThreads = kGemmThreads / kPanels;
    const int panel = threadIdx.x / kThreads, first = threadIdx.x % kThreads * 16;
    const uint8_t* const source = x_.start + (int64_t{step} * kPanels + panel) * x_.stride + first;
#pragma unroll
    for (int at = 0; at < kPanelBytes; at += 16 * kThreads) {
      if (first + at < x_.bytes) cp_async(panel_at(stage, panel) + first + at, source + at);
    }
  }

  Panels x_;
  int stages_, stage_;
};

template <class D, class T, bool kTranspose, class Epilogue, int kTokens,
          class Args = QuantGemmArgs>
__global__ void __launch_bounds__(kGemmThreads, 2) sm80_gemm(const __grid_constant__ Args args) {
  tensor_core_gemm<D, T, kTranspose, kTokens, MmaAtom<T, kTokens, kTranspose>, Epilogue>(args);
}

}  // namespace brazen::cuda
