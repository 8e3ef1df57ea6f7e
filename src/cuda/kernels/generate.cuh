#pragma once

#include "core/threefry.h"
#include "cuda/kernels/generate_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

template <class T>
__global__ __launch_bounds__(kGenerateThreads) void arange(
    const __grid_constant__ ArangeArgs args) {
  await_inputs();
  const int64_t i = thread_number();
  if (i >= args.count) return;
  // The product is rounded by itself, as on the CPU.
  static_cast<T*>(args.output)[i] =
      args.integral != 0 ? narrow<T>(static_cast<int64_t>(args.start + i * args.step))
                         : narrow<T>(args.real_start + __dmul_rn(i, args.real_step));
}

template <bool kWholeWords>
__global__ __launch_bounds__(kGenerateThreads) void random_bits(
    const __grid_constant__ RandomBitsArgs args) {
  await_inputs();
  int64_t row = thread_number();
  const int64_t i = args.counters.split(row);
  if (row >= args.key_count) return;
  const int64_t partner = i + args.counters.divisor;
  const bool paired = 4 * partner < args.bytes;
  uint32_t x = i, y = paired ? partner : 0;
  threefry(args.keys[2 * row] ^ static_cast<uint32_t>(i >> 32), args.keys[2 * row + 1], x, y);

  uint8_t* output = args.output + row * args.bytes;
  const auto store = [&](int64_t word, uint32_t bits) {
    if constexpr (kWholeWords) {
      reinterpret_cast<uint32_t*>(output)[word] = bits;
    } else {
      for (int64_t at = 4 * word; at < min(4 * word + 4, args.bytes); ++at, bits >>= 8)
        output[at] = bits;
    }
  };
  store(i, x);
  if (paired) store(partner, y);
}

}  // namespace brazen::cuda
