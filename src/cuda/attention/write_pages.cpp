#include "cuda/attention/write_pages.h"

#include "core/ops/paged.h"
#include "cuda/device/faults.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void throw_bad_slot() {
  fail<std::out_of_range>("write_pages", "A slot is out of range for the pool.");
}

void write_pages_kernel(Task& task) {
  Temporaries temporaries;
  const Tensor& given = task.input(1);
  const Tensor rows = has_aligned_rows(given, 1) ? given : row_major(given);
  WritePagesArgs args{.slots = slots_in(task.output(), task.input(2), temporaries)};
  const Tensor& pool = donate_pool(task);

  const int64_t row_bytes = rows.dim(2) * rows.itemsize();
  int64_t bytes = kPackBytes;
  while (row_bytes % bytes != 0 || !has_aligned_rows(rows, bytes) || !has_aligned_rows(pool, bytes))
    bytes /= 2;
  const auto in_words = [&](const Tensor& tensor, int axis) {
    return tensor.stride(axis) * tensor.itemsize() / bytes;
  };
  args.rows = {rows.data, in_words(rows, 0), in_words(rows, 1), 0};
  args.pool = {pool.data, in_words(pool, 0), in_words(pool, 1), in_words(pool, 2)};
  args.words = divider_by(row_bytes / bytes);
  args.heads = divider_by(rows.dim(1));
  args.threads = rows.nbytes() / bytes;
  launch(kernel("attention/write_pages.cuh", "write_pages", bytes),
         {ceil_div(args.threads, kWriteThreads), kWriteThreads, 0, true}, args);
}

const RegisterKernel kWritePages(op::kWritePages, DeviceType::gpu, write_pages_kernel);

}  // namespace

Slots slots_in(const Tensor& pool, const Tensor& slots, Temporaries& temporaries) {
  return {temporaries.keep(row_major(slots)).as<int>(), divider_by(pool.dim(2)),
          pool.dim(0) * pool.dim(2), replayable_fault_flag(throw_bad_slot)};
}

}  // namespace brazen::cuda
