#include <bit>
#include <cstring>
#include <limits>

#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/indexing/index_walk.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

/// Items move as bytes, since complex64 is aligned to only half its size.
template <size_t kBytes>
void read_elements(const std::byte* table, const IndexWalk::Run& run, std::byte* out) {
  static constexpr std::byte kZero[kBytes] = {};
  constexpr auto kStep = static_cast<int64_t>(kBytes);
  const int64_t* offsets = run.table_offsets;
  for (int64_t i = 0, count = run.count; i < count; ++i) {
    const bool found = offsets[i] != IndexWalk::kNoElement;
    std::memcpy(out + i * kStep, found ? table + offsets[i] * kStep : kZero, kBytes);
  }
}

constexpr std::array kReaders{read_elements<1>, read_elements<2>, read_elements<4>,
                              read_elements<8>};

void gather_kernel(Task& task) {
  const Tensor& table = task.input(0);
  const Tensor& out = task.allocate();
  const std::vector<Tensor> indices = checked_indices(task, 1);
  const IndexWalk walk(task.params(), table, out, indices);
  const int64_t itemsize = out.itemsize();
  const auto read = kReaders[std::countr_zero(static_cast<uint64_t>(itemsize))];

  parallel_for(walk.size(), kGrain, [&](int64_t begin, int64_t end) {
    walk.for_runs(begin, end, [&](const IndexWalk::Run& run) {
      std::byte* destination = out.data + run.value_offset * itemsize;
      if (!walk.has_rows()) {
        read(table.data, run, destination);
      } else if (run.table_offsets[0] == IndexWalk::kNoElement) {
        std::memset(destination, 0, run.count * itemsize);
      } else {
        std::memcpy(destination, table.data + run.table_offsets[0] * itemsize,
                    run.count * itemsize);
      }
    });
  });
}

template <class Rank>
void rank_rows(const Tensor& mask, int64_t limit, Rank* ranks) {
  const int64_t length = mask.dim(-1);
  for (int64_t start = 0, size = mask.size(); start < size; start += length) {
    const uint8_t* row = mask.as<uint8_t>() + start;
    Rank count = 0;
    for (int64_t i = 0; i < length; ++i) {
      // Arithmetic, because a branch on a random mask is mispredicted half the time.
      const Rank set = row[i] != 0;
      ranks[start + i] = set * count + (1 - set) * std::numeric_limits<Rank>::min();
      count += set;
    }
    if (count > limit) {
      fail<std::runtime_error>("masked_scatter", "The mask selects ", count,
                               " entries, but there are values for only ", limit, ".");
    }
  }
}

void mask_ranks_kernel(Task& task) {
  const Tensor mask = row_major(task.input(0));
  const Tensor& out = task.allocate();
  const int64_t limit = task.params<op::MaskRanksParams>().limit;
  if (out.dtype == int32) return rank_rows(mask, limit, out.as<int32_t>());
  rank_rows(mask, limit, out.as<int64_t>());
}

const RegisterKernel kGather(op::kGather, DeviceType::cpu, gather_kernel);
const RegisterKernel kMaskRanks(op::kMaskRanks, DeviceType::cpu, mask_ranks_kernel);

}  // namespace
}  // namespace brazen::cpu
