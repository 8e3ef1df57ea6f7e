// Attention for many queries, a tile of scores at a time.

#include "cpu/attention/forward.h"
#include "cpu/dense/gemm_tiling.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

// Panels that share each widened block of keys and values; more would spill from the cache.
constexpr int64_t kMaxPanels = 4;

/// Attends with up to kMaxPanels panels of queries.
void attend_panels(const Attention& attention, int64_t pair, int64_t first_panel, int64_t panels,
                   const Tensor& out) {
  constexpr int64_t kKeys = Attention::kTileKeys;
  const GemmKernels& products = gemm_kernels();
  const AttentionKernels& kernels = attention_kernels();
  const int64_t key_stride = attention.key_stride;
  const int64_t value_stride = attention.value_stride;
  const int64_t value_width = attention.value_width;
  const int64_t panel_size = (key_stride + value_stride) * kPanelQueries;

  Workspace memory(kKeys * (kPanelQueries + key_stride + value_stride) + panels * panel_size);
  float* scores = memory.data();
  float* key_rows = scores + kKeys * kPanelQueries;
  float* value_rows = key_rows + kKeys * key_stride;
  struct Panel {
    SoftmaxState softmax;
    Queries run;
    Visible visible;
    float* queries;
    float* sums;
  } storage[kMaxPanels];
  const std::span<Panel> all(storage, panels);

  KeyRange needed{};
  for (int64_t i = 0; i < panels; ++i) {
    Panel& panel = all[i];
    panel.run = attention.queries(pair, (first_panel + i) * kPanelQueries, kPanelQueries);
    panel.visible = attention.visible(panel.run);
    needed = needed.joined(panel.visible.any);
    panel.queries = value_rows + kKeys * value_stride + i * panel_size;
    panel.sums = panel.queries + key_stride * kPanelQueries;
    attention.start_softmax(panel.run, panel.softmax);
    attention.load_queries(panel.run, key_rows);
    rows_to_tile(key_rows, panel.run.count, attention.key_width, panel.queries);
    std::fill_n(panel.sums, value_width * kPanelQueries, 0.0F);
  }

  const Queries& any = all.front().run;
  const HeadRows keys = attention.keys(any), values = attention.values(any);
  // Blocks start at fixed keys, so that rounding does not depend on how panels are shared out.
  for (int64_t start = needed.begin / kKeys * kKeys; start < needed.end; start += kKeys) {
    const KeyRange block = KeyRange{start, start + kKeys}.within(needed);
    keys.widen(block.begin, block.size(), key_rows);
    values.widen(block.begin, block.size(), value_rows);
    KeyRange coming_keys = KeyRange{block.end, block.end + kKeys}.within(needed);
    KeyRange coming_values = coming_keys;
    Lookahead next_keys, next_values;

    for (Panel& panel : all) {
      keys.renew(next_keys, coming_keys);
      values.renew(next_values, coming_values);
      const KeyRange seen = panel.visible.any.within(block);
      const int64_t skipped = seen.begin - block.begin;
      if (seen.size() == 0 ||
          !attention.score(panel.run, panel.visible, panel.queries, key_rows + skipped * key_stride,
                           seen, scores, &next_keys)) {
        continue;
      }
      kernels.weigh(scores, seen.size(), panel.run.count, panel.softmax, panel.sums, value_width);
      products.multiply(
          {value_width, panel.run.count, seen.size(), value_rows + skipped * value_stride, 1,
           value_stride, panel.sums, kPanelQueries, true},
          products.rows_at(scores, kPanelQueries), &next_values);
    }
  }

  for (const Panel& panel : all) {
    kernels.normalize(panel.sums, value_width, panel.run.count, panel.softmax,
                      attention.problem.empty_output);
    tile_to_rows(panel.sums, panel.run.count, value_width, value_rows);
    attention.store_rows(value_rows, panel.run, out);
  }
}

class ManyQueries final : public Forward {
 public:
  ManyQueries(const Attention& attention, const Tensor& out)
      : attention_(attention),
        out_(out),
        panels_(ceil_div(attention.queries_per_pair, kPanelQueries)) {}

  double work() const override { return attention_.work; }

  int64_t divide(int threads, double /*all_work*/) override {
    each_ = std::clamp<int64_t>(attention_.pairs * panels_ / (4 * threads), 1, kMaxPanels);
    return attention_.pairs * ceil_div(panels_, each_);
  }

  void run(int64_t task) override {
    const int64_t runs = ceil_div(panels_, each_);
    // Under a causal mask the last queries take longest, so they go first.
    const int64_t first = (runs - 1 - task % runs) * each_;
    attend_panels(attention_, task / runs, first, std::min(each_, panels_ - first), out_);
  }

 private:
  const Attention& attention_;
  const Tensor& out_;
  const int64_t panels_;
  int64_t each_ = 1;
};

}  // namespace

std::unique_ptr<Forward> with_many_queries(const Attention& attention, const Tensor& out) {
  return std::make_unique<ManyQueries>(attention, out);
}

}  // namespace brazen::cpu
