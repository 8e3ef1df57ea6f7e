#pragma once

#include "cuda/kernels/attention/paged_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A thread moves kBytes of one row.
template <int kBytes>
__global__ __launch_bounds__(kWriteThreads) void write_pages(
    const __grid_constant__ WritePagesArgs args) {
  using Word = decltype(word_of_size<kBytes>());
  int64_t token = thread_number();
  const bool is_spare = token >= args.threads;
  const int64_t word = args.words.split(token), head = args.heads.split(token);
  await_inputs();
  if (is_spare) return;
  const Word value = args.rows.row<Word>(token, head, 0)[word];
  const int slot = args.slots.of_token[token];
  if (Word* row = args.slots.row<Word>(args.pool, slot, head)) row[word] = value;
}

}  // namespace brazen::cuda
