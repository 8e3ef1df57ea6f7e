// Radix select, for partitions of long rows and for the filters of sampling: a launch for each byte
// of the keys, and one that writes the result.

#include "cuda/sort/select.h"

#include <algorithm>
#include <cmath>

#include "core/ops/sort.h"
#include "cuda/device/allocator.h"
#include "cuda/reduce/reduce.h"
#include "cuda/rowwise/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// As many blocks as a multiprocessor has threads for.
constexpr int64_t kBusyBlocks = 4;

/// `args` has the output and the settings.
void select(const Tensor& rows, bool filters, SelectArgs args) {
  const int64_t length = rows.dim(-1), count = rows.size() / length;
  const int64_t wanted =
      std::min<int64_t>(ceil_div(kBusyBlocks * gpu().processors, count), kMaxSegments);
  args.rows = rows.data;
  args.length = length;
  args.segment_length = round_up(ceil_div(length, wanted), kSortTile);
  args.segments = divider_by(ceil_div(length, args.segment_length));
  args.rule = rule_for(rows.dtype);
  const int64_t blocks = count * args.segments.divisor;
  const Buffer cutoffs = allocate(count * int64_t{sizeof(Cutoff)});
  const Tensor counts = empty({blocks, kTallyEntries}, uint32);
  const Tensor masses = args.peaks != nullptr ? empty(counts.shape, uint64) : Tensor();
  args.cutoffs = reinterpret_cast<Cutoff*>(cutoffs.data());
  args.counts = counts.as<uint32_t>();
  args.masses = masses.as<uint64_t>();

  constexpr std::string_view kHeader = "sort/radix_select.cuh";
  const Dtype word = word_of(rows.dtype);
  const Launch shape{.grid = blocks, .block = kSortThreads, .overlaps = true};
  for (int64_t byte = rows.itemsize(); byte-- > 0;) {
    args.shift = static_cast<int>(byte * kDigitBits);
    launch(kernel(kHeader, "select_digit", word, filters), shape, args);
  }
  launch(kernel(kHeader, filters ? "write_filtered" : "write_partition", word), shape, args);
}

template <class T>
RowSetting<T> setting_of(const Tensor& setting, Temporaries& temporaries) {
  if (!setting.buffer) return {nullptr, *setting.as<T>()};
  return {temporaries.keep(row_major(setting)).as<T>(), 0};
}

void filter_logits_kernel(Task& task) {
  Temporaries temporaries;
  const Tensor& out = task.donate(op::kLogits) ? task.output() : task.allocate();
  const Tensor logits = row_major(task.input(op::kLogits));
  const auto setting = [&](int input) {
    const Tensor& given = task.input_or_scalar(input);
    return given.buffer ? given.broadcast_to(dims(logits.shape, 0, -1)) : given;
  };
  SelectArgs args{.out = out.data,
                  .top_k = setting_of<int64_t>(setting(op::kTopK), temporaries),
                  .min_keep = setting_of<int64_t>(setting(op::kMinKeep), temporaries),
                  .top_p = setting_of<float>(setting(op::kTopP), temporaries),
                  .min_p = setting_of<float>(setting(op::kMinP), temporaries),
                  // The finest with which a row's mass fits in 63 bits.
                  .unit = std::ldexp(1.0F, 62 - bits_for(logits.dim(-1)))};
  if (args.top_p.data != nullptr || args.top_p.value < 1 || args.min_p.data != nullptr ||
      args.min_p.value > 0) {
    args.peaks = temporaries.keep(reduce_axis("Total<NanMax>", logits, logits.ndim() - 1, float32))
                     .as<float>();
  }
  select(logits, true, args);
}

const RegisterKernel kFilterLogits(op::kFilterLogits, DeviceType::gpu, filter_logits_kernel);

}  // namespace

Tensor argpartition_rows(const Tensor& rows, int64_t kth) {
  Tensor order = empty(rows.shape, uint32);
  select(row_major(rows), false, {.out = order.data, .top_k = {nullptr, rows.dim(-1) - kth}});
  return order;
}

}  // namespace brazen::cuda
