#include <cstring>

#include "core/integers.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/dense/conv_kernels.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/pool.h"
#include "cpu/recurrent/kernels.h"

namespace brazen::cpu {
namespace {

/// The weights and a window of this many channels stay in the first-level cache.
constexpr int64_t kChannels = 1024;
alignas(64) constexpr std::byte kZeros[kChannels * sizeof(float)] = {};

void causal_conv_kernel(Task& task) {
  const auto params = task.params<op::CausalConvParams>();
  const Tensor x = with_dense_rows(task.input(0));
  // Making a table of the weights takes as long as several steps do.
  const Tensor& stored = task.input(1);
  const bool reads_stored = x.dim(0) * x.dim(1) < 8 && stored.dim(1) == ConvRow::kStoredTaps &&
                            stored.dim(0) % kRowPadding == 0 && stored.is_row_major();
  const Tensor weights = reads_stored ? stored : weights_by_tap(stored);
  const int64_t weight_bytes =
      reads_stored ? stored.dim(1) * stored.itemsize() : weights.itemsize();
  const Tensor bias = params.has_bias != 0 ? with_dense_rows(task.input(3)) : Tensor{};
  const Tensor* mask = params.has_mask != 0 ? &task.input(params.has_bias != 0 ? 4 : 3) : nullptr;
  const Tensor* lengths = params.has_lengths != 0 ? &task.input(task.input_count() - 1) : nullptr;
  const Tensor& out = task.allocate(0);
  const Tensor& state = task.donate_or_copy(2, 1);
  const int64_t steps = x.dim(1), channels = x.dim(2), kept = state.dim(1), size = x.itemsize();

  // Channels from `first`, at a position in the state followed by x.
  const auto input = [&](int64_t batch, int64_t position, int64_t first) -> const std::byte* {
    const int64_t step = position - kept;
    if (step < 0) return state.data + ((batch * kept + position) * channels + first) * size;
    const bool is_masked =
        mask != nullptr &&
        mask->as<uint8_t>()[batch * mask->strides[0] + step * mask->strides[1]] == 0;
    return is_masked ? kZeros
                     : x.data + (batch * x.strides[0] + step * x.strides[1] + first) * size;
  };

  // Rows only move toward the start, so none is overwritten before it is read.
  const auto shift_state = [&](int64_t batch, int64_t first) {
    const int64_t length =
        lengths == nullptr ? steps : lengths->as<int32_t>()[batch * lengths->strides[0]];
    for (int64_t row = 0; row < kept; ++row) {
      std::memmove(state.data + ((batch * kept + row) * channels + first) * size,
                   input(batch, std::clamp<int64_t>(length, 0, steps) + row, first),
                   std::min(kChannels, channels - first) * size);
    }
  };

  // An activation costs about as much as this many taps.
  constexpr int64_t kActivationCost = 12;
  const int64_t blocks = ceil_div(channels, kChannels);
  const int64_t grain = grain_for((kept + 1 + kActivationCost) * std::min(channels, kChannels));
  parallel_for(x.dim(0) * steps * blocks, grain, [&](int64_t begin, int64_t end) {
    SmallVector<const std::byte*, 8> inputs(kept + 1);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / blocks, first = i % blocks * kChannels;
      for (int64_t tap = 0; tap <= kept; ++tap) {
        inputs[tap] = input(row / steps, row % steps + tap, first);
      }
      causal_conv_kernels().row({x.dtype,
                                 {inputs.data(), inputs.size()},
                                 weights.data + first * weight_bytes,
                                 reads_stored ? 0 : channels,
                                 params.has_bias != 0 ? bias.data + first * size : nullptr,
                                 params.silu != 0},
                                std::min(kChannels, channels - first),
                                out.data + (row * channels + first) * size);
      if (steps == 1) shift_state(row, first);
    }
  });
  for (int64_t i = 0; steps > 1 && i < x.dim(0) * blocks; ++i) {
    shift_state(i / blocks, i % blocks * kChannels);
  }
}

const RegisterKernel kCausalConv(op::kCausalConv, DeviceType::cpu, causal_conv_kernel);

}  // namespace
}  // namespace brazen::cpu
