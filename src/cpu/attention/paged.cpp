// The kernels of a pool of pages. Each sequence is an attention problem of its own.

#include "core/ops/paged.h"

#include <cstring>
#include <stdexcept>
#include <vector>

#include "core/error.h"
#include "cpu/attention/forward.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

void write_pages_kernel(Task& task) {
  const Tensor rows = with_dense_rows(task.input(1)), slot_list = row_major(task.input(2));
  const std::span slots(slot_list.as<const int32_t>(), slot_list.size());
  const int64_t heads = rows.dim(1), page_size = task.output().dim(2);
  const int64_t capacity = task.output().dim(0) * page_size;
  for (const int32_t slot : slots) {
    if (slot < capacity) continue;
    fail<std::out_of_range>("write_pages", "Slot ", slot, " is out of range for a pool of ",
                            capacity, " slots.");
  }
  const Tensor& pool = donate_pool(task);
  const int64_t bytes = rows.dim(2) * rows.itemsize();
  // By heads, so that no two threads write one row even if a slot comes twice.
  parallel_for(heads, grain_for(rows.dim(0) * bytes / 4), [&](int64_t begin, int64_t end) {
    for (int64_t token = 0; token < std::ssize(slots); ++token) {
      if (slots[token] < 0) continue;
      const int64_t page = slots[token] / page_size, place = slots[token] % page_size;
      for (int64_t head = begin; head < end; ++head) {
        std::memcpy(pool.data + ((page * heads + head) * page_size + place) * bytes,
                    rows.data + (token * rows.stride(0) + head * rows.stride(1)) * rows.itemsize(),
                    bytes);
      }
    }
  });
}

/// Throws unless row `index`, whose tokens may start at `free_token`, reads only inside the arrays.
void check(const PagedProblem& paged, int64_t index, const op::PagedSequence& sequence,
           int64_t free_token) {
  const auto refuse = [&](const auto&... why) {
    fail<std::out_of_range>("paged_attention", "Sequence ", index, " ", why..., ".");
  };
  const int64_t count = sequence.count, length = sequence.length, tokens = paged.q.dim(0);
  if (count < 0 || sequence.first < free_token || sequence.first + count > tokens) {
    refuse("has ", count, " tokens from ", sequence.first, " on, but only those from ", free_token,
           " up to ", tokens, " are left");
  }
  if (length < count) refuse("has ", count, " tokens, but a length of ", length);
  const int64_t oldest = paged.window > 0 ? length - count + 1 - paged.window : 0;
  const int64_t begin = sequence.first_page + std::max<int64_t>(oldest, 0) / paged.page_size();
  const int64_t end = sequence.first_page + ceil_div(length, paged.page_size());
  if (begin < 0 || end > paged.pages.size()) {
    refuse("needs entries ", begin, " up to ", end, " of the pages, which has ",
           paged.pages.size());
  }
  for (const int32_t page : std::span(paged.pages.as<const int32_t>() + begin, end - begin)) {
    if (page < 0 || page >= paged.page_count()) {
      refuse("has page ", page, ", which is out of range for a pool of ", paged.page_count());
    }
  }
}

/// A sequence's part of a (tokens, heads, width) tensor, as (1, heads, its tokens, width).
Tensor tokens_of(const Tensor& all, const op::PagedSequence& sequence) {
  return all.view({1, all.dim(1), sequence.count, all.dim(2)},
                  {0, all.stride(1), all.stride(0), all.stride(2)}, sequence.first * all.stride(0));
}

void paged_attention_kernel(Task& task) {
  PagedProblem paged = PagedProblem::of(task);
  paged.pages = row_major(paged.pages);
  const Tensor table = row_major(paged.sequences);
  const Tensor& out = task.allocate();
  AttentionProblem problem{.q = {},
                           .k = with_even_rows(paged.k),
                           .v = with_even_rows(paged.v),
                           .scale = paged.scale,
                           .causal = true,
                           .window = paged.window,
                           .cap = paged.cap};
  if (paged.sinks) problem.sinks = converted(*paged.sinks, float32);

  std::vector<AttentionProblem> problems;
  std::vector<Tensor> outs;
  problems.reserve(table.dim(0));
  outs.reserve(table.dim(0));
  int64_t free_token = 0;
  const auto pad_until = [&](int64_t token) {
    const int64_t bytes = out.stride(0) * out.itemsize();
    std::memset(out.data + free_token * bytes, 0, (token - free_token) * bytes);
  };
  for (int64_t index = 0; index < table.dim(0); ++index) {
    const op::PagedSequence sequence = table.as<const op::PagedSequence>()[index];
    if (sequence.count == 0) continue;
    check(paged, index, sequence, free_token);
    pad_until(sequence.first);
    free_token = int64_t{sequence.first} + sequence.count;
    problem.q = tokens_of(paged.q, sequence);
    problem.pages = {paged.pages.as<const int32_t>(), sequence.first_page, sequence.length};
    problems.push_back(problem);
    outs.push_back(tokens_of(out, sequence));
  }
  pad_until(out.dim(0));
  attend(problems, outs);
}

const RegisterKernel kWritePages(op::kWritePages, DeviceType::cpu, write_pages_kernel);
const RegisterKernel kPagedAttention(op::kPagedAttention, DeviceType::cpu, paged_attention_kernel);

}  // namespace
}  // namespace brazen::cpu
