#pragma once

#include "cuda/kernels/indexing_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Returns false if an index is out of range.
__forceinline__ bool find_element(const Addressing& addressing, int64_t position, int64_t& offset) {
  offset = addressing.walk.offset(position, addressing.table);
#pragma unroll 1
  for (int i = 0; i < addressing.lookup_count; ++i) {
    const Lookup& lookup = addressing.lookups[i];
    int64_t index = lookup.indices[addressing.walk.offset(position, lookup.steps)];
    if (index < 0) index += lookup.length;
    if (index < 0 || index >= lookup.length) {
      if (addressing.fault.flag != nullptr) addressing.fault.raise();
      return false;
    }
    offset += index * lookup.stride;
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
