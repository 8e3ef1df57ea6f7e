#pragma once

#include "cuda/kernels/sort/keys.cuh"

namespace brazen::cuda {

template <class Key>
__global__ void search_sorted(const __grid_constant__ SearchArgs args) {
  await_inputs();
  const int64_t at = thread_number();
  if (at >= args.count) return;
  int64_t row = at;
  args.per_sequence.split(row);
  const Key* sequence = static_cast<const Key*>(args.sequences) + row * args.length;
  const Key key = key_of(static_cast<const Key*>(args.values)[at], args.rule);
  int64_t low = 0;
  for (int64_t high = args.length; low < high;) {
    const int64_t middle = (low + high) >> 1;
    const Key other = key_of(sequence[middle], args.rule);
    if (other < key || (args.right && other == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  args.places[at] = low;
}

}  // namespace brazen::cuda
