#pragma once

#include "cuda/kernels/indexing_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Counts a negative index from the end. The result may be out of range.
__forceinline__ uint64_t read_index(const Lookup& lookup, int64_t offset) {
  const auto* at = static_cast<const uint8_t*>(lookup.indices) + offset * lookup.itemsize;
  const uint64_t bits = lookup.itemsize == 4   ? *reinterpret_cast<const uint32_t*>(at)
                        : lookup.itemsize == 8 ? *reinterpret_cast<const uint64_t*>(at)
                        : lookup.itemsize == 2 ? *reinterpret_cast<const uint16_t*>(at)
                                               : *at;
  const int spare = 64 - 8 * lookup.itemsize;
  const int64_t extended = static_cast<int64_t>(bits << spare) >> spare;
  return lookup.is_signed != 0 && extended < 0 ? extended + lookup.length : bits;
}

/// Returns false if an index is out of range.
__forceinline__ bool find_element(const Addressing& addressing, int64_t position, int64_t& offset) {
  offset = addressing.walk.offset(position, addressing.table);
#pragma unroll 1
  for (int i = 0; i < addressing.lookup_count; ++i) {
    const Lookup& lookup = addressing.lookups[i];
    const uint64_t index = read_index(lookup, addressing.walk.offset(position, lookup.steps));
    if (index >= lookup.length) {
      if (addressing.fault.flag != nullptr) addressing.fault.raise();
      return false;
    }
    offset += static_cast<int64_t>(index) * lookup.stride;
  }
  return true;
}

/// A thread moves `kWidth` neighbours that share their indices.
template <class T, int kWidth>
__global__ __launch_bounds__(kIndexingThreads) void gather(
    const __grid_constant__ GatherArgs args) {
  await_inputs();
  const int64_t position = thread_number() * kWidth;
  if (position >= args.count) return;
  Pack<T, kWidth> values = {};
  if (int64_t offset; find_element(args.addressing, position, offset)) {
    values = load_pack<kWidth>(static_cast<const T*>(args.table) + offset);
  }
  store_pack(static_cast<T*>(args.output) + position, values);
}

}  // namespace brazen::cuda
