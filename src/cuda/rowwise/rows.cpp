#include "cuda/rowwise/rows.h"

#include <algorithm>

#include "core/integers.h"
#include "cuda/tensors.h"

namespace brazen::cuda {

Lines dense_rows(Tensor& tensor) {
  if (!has_aligned_rows(tensor, 1)) tensor = row_major(tensor);
  return lines_of(tensor, tensor.ndim() - 1);
}

RowIntegers integers_of(const Tensor& tensor, Temporaries& temporaries) {
  if (!tensor.buffer) return {.value = integer_at(tensor, 0)};
  const Tensor& flat = tensor.ndim() > 1 ? temporaries.keep(row_major(tensor)) : tensor;
  return {.array = index_array(flat), .stride = flat.size() > 1 ? flat.stride(-1) : 0};
}

Launch launch_for_rows(int64_t rows, int64_t packs, int64_t packs_each) {
  constexpr int64_t kBlockThreads = 128;
  const bool is_small = rows * packs <= int64_t{gpu().processors} * kMaxRowThreads;
  const int64_t wanted = is_small ? packs : ceil_div(packs, packs_each);
  if (wanted <= kWarp) return row_launch(rows, int64_t{1} << bits_for(wanted), kBlockThreads);
  const int64_t threads = std::min<int64_t>(round_up(wanted, kWarp), kMaxRowThreads);
  return row_launch(rows, threads, threads);
}

}  // namespace brazen::cuda
