// Top-k, top-p and min-p. Each keeps a run of the largest logits, so a row keeps the shortest of
// the three runs. One pass picks candidates by count and by floors, and top-p looks only at those.

#include "core/ops/sort.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/reduce/combine.h"
#include "cpu/reduce/select.h"

namespace brazen::cpu {
namespace {

struct Settings {
  int64_t top_k;
  float top_p, min_p;
  int64_t min_keep;
};

/// NaN's key wraps around to the bottom.
uint32_t rank_key(float logit) { return static_cast<uint32_t>(key_of(logit)) + 1; }

Highest<NarrowItem> largest(std::span<const float> logits, int64_t count, float floor) {
  Highest<NarrowItem> found(count, std::ssize(logits));
  found.collect(std::ssize(logits), rank_key(std::max(floor, std::numeric_limits<float>::lowest())),
                true, [=](int64_t i) { return rank_key(logits[i]); });
  return found;
}

void filter_row(std::span<const float> logits, const Settings& settings, float* out) {
  const int64_t length = std::ssize(logits);
  const int64_t top_k = settings.top_k > 0 ? std::min(settings.top_k, length) : length;
  const int64_t min_keep = std::clamp<int64_t>(settings.min_keep, 1, top_k);
  const bool has_top_p = settings.top_p < 1, has_min_p = settings.min_p > 0;
  const SamplingLoops& loops = sampling_loops();
  const float peak = has_top_p || has_min_p ? loops.peak(logits.data(), length) : 0;

  const Scratch<float> weights(has_top_p ? length : 1);
  float floor = -INFINITY;
  double mass_limit = 0;
  if (has_top_p) {
    const double total = loops.weigh(weights.data(), logits.data(), length, peak);
    const double top_p = std::max(settings.top_p, 0.0F);
    mass_limit = std::max(top_p * total, std::numeric_limits<double>::min());
    // All that weigh less than this together weigh under half of what is to be dropped.
    const double negligible = (1 - top_p) * total / 2 / static_cast<double>(length);
    floor = static_cast<float>(peak + std::log(negligible));
  }
  const float min_p_floor = has_min_p ? peak + std::log(settings.min_p) : -INFINITY;
  const bool needs_ranks = has_top_p || top_k < length;
  if (!needs_ranks && loops.keep(out, logits.data(), length, min_p_floor) >= min_keep) return;
  Highest<NarrowItem> candidates = largest(logits, top_k, std::max(floor, min_p_floor));
  if (has_min_p && std::ssize(candidates.items()) < min_keep) {
    candidates = largest(logits, min_keep, floor);
  }

  const std::span<const NarrowItem> items = candidates.items();
  uint64_t least_key = 0;
  if (has_top_p && !items.empty()) {
    const Scratch<NarrowItem> spare(std::ssize(items));
    const auto weight_of = [&](NarrowItem item) { return weights[index_of(item, true)]; };
    least_key = radix_select(items, spare.data(), 32, mass_limit, weight_of).key;
  }
  std::fill_n(out, length, -INFINITY);
  for (const NarrowItem item : items) {
    const uint32_t index = index_of(item, true);
    const float choices[] = {-INFINITY, logits[index]};
    out[index] = choices[item >> kIndexBits >= least_key ? 1 : 0];
  }
}

template <class T>
T setting_of(const Tensor& setting, int64_t row) {
  return setting.as<T>()[offset_of(row, setting.shape, setting.strides)];
}

void filter_logits_kernel(Task& task) {
  const Tensor logits = with_dense_rows(task.input(op::kLogits));
  const Tensor &top_k = task.input(op::kTopK), &top_p = task.input(op::kTopP),
               &min_p = task.input(op::kMinP), &min_keep = task.input(op::kMinKeep);
  auto* out = task.allocate().as<float>();
  const int64_t length = logits.dim(-1);
  const Shape rows = dims(logits.shape, 0, -1);
  parallel_for(product(rows), grain_for(4 * length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* first = logits.as<float>() + offset_of(row, rows, logits.strides);
      filter_row({first, first + length},
                 {setting_of<int64_t>(top_k, row), setting_of<float>(top_p, row),
                  setting_of<float>(min_p, row), setting_of<int64_t>(min_keep, row)},
                 out + row * length);
    }
  });
}

const RegisterKernel kFilterLogits(op::kFilterLogits, DeviceType::cpu, filter_logits_kernel);

}  // namespace
}  // namespace brazen::cpu
