// Attention for many queries, a tile of scores at a time, and for few, at the speed of memory.

#include <cmath>
#include <limits>

#include "core/ops/quantized.h"
#include "core/patterns/attention.h"
#include "cpu/attention/attention.h"
#include "cpu/dense/gemm_tiling.h"
#include "cpu/pool.h"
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
  const HeadRows keys(attention.problem.k, any.batch, any.key_head);
  const HeadRows values(attention.problem.v, any.batch, any.key_head);
  // Blocks start at fixed keys, so that rounding does not depend on how panels are shared out.
  for (int64_t start = needed.begin / kKeys * kKeys; start < needed.end; start += kKeys) {
    const KeyRange block = KeyRange{start, start + kKeys}.within(needed);
    keys.widen(block.begin, block.size(), key_rows);
    values.widen(block.begin, block.size(), value_rows);
    const int64_t coming = std::min(kKeys, needed.end - block.end);
    Lookahead next_keys = keys.lookahead(block.end, coming);
    Lookahead next_values = values.lookahead(block.end, coming);

    for (Panel& panel : all) {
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

void attend_with_many(const Attention& attention, const Tensor& out) {
  const int64_t panels = ceil_div(attention.queries_per_pair, kPanelQueries);
  const int threads = threads_for(attention.work);
  const int64_t each = std::clamp<int64_t>(attention.pairs * panels / (4 * threads), 1, kMaxPanels);
  const int64_t runs = ceil_div(panels, each);
  share(threads, attention.pairs * runs, [&](int64_t task) {
    // Under a causal mask the last queries take longest, so they go first.
    const int64_t first = (runs - 1 - task % runs) * each;
    attend_panels(attention, task / runs, first, std::min(each, panels - first), out);
  });
}

/// Reads a key head where it lies, once for each run of its queries. The keys are cut into fixed
/// chunks whose results are merged in order, so they come out the same however they are shared out.
class FewQueries {
 public:
  static constexpr int64_t kMaxQueries = 16;

  /// Latent attention has many heads for one key head, but too few to give each thread a panel.
  static bool suits(const Attention& attention) {
    const KeyValues &k = attention.problem.k, &v = attention.problem.v;
    if (!can_stream(k.format, k.width) || !can_stream(v.format, v.width)) return false;
    const int64_t count = attention.queries_per_pair;
    return count <= kMaxQueries ||
           (attention.problem.q.dim(2) == 1 && attention.pairs * count <= 2 * kPanelQueries);
  }

  FewQueries(const Attention& attention, const Tensor& out)
      : attention_(attention),
        out_(out),
        runs_each_(ceil_div(attention.queries_per_pair, kMaxQueries)),
        count_(std::min(attention.queries_per_pair, kMaxQueries)),
        needed_{attention.band(0).begin, attention.band(attention.problem.q.dim(2) - 1).end},
        chunks_(ceil_div(needed_.size(), kChunkKeys)),
        partial_size_(count_ * attention.value_stride + 2 * kMaxQueries) {}

  void run() const {
    // Reading an element takes about as long as 32 multiply-adds, however few queries use it.
    const int threads = threads_for(attention_.work / static_cast<double>(count_) * 32);
    const int64_t runs = attention_.pairs * runs_each_;
    const bool are_even = attention_.queries_per_pair % count_ == 0;
    if ((are_even && runs % threads == 0) || runs >= 4 * threads || chunks_ <= 1) {
      return share(threads, runs, [&](int64_t run) {
        Workspace partials(chunks_ * partial_size_);
        attend(queries(run), 0, chunks_, partials.data());
        merge(queries(run), partials.data());
      });
    }
    Workspace partials(runs * chunks_ * partial_size_);
    const auto of_run = [&](int64_t run) {
      return partials.data() + run * chunks_ * partial_size_;
    };
    const int64_t each = ceil_div(runs * chunks_, 8 * threads);
    const int64_t pieces = ceil_div(chunks_, each);
    share(threads, runs * pieces, [&](int64_t task) {
      const int64_t run = task / pieces, first = task % pieces * each;
      attend(queries(run), first, std::min(chunks_, first + each), of_run(run));
    });
    parallel_for(runs, grain_for(chunks_ * partial_size_), [&](int64_t begin, int64_t end) {
      for (int64_t run = begin; run < end; ++run) merge(queries(run), of_run(run));
    });
  }

 private:
  static constexpr int64_t kChunkKeys = 256;

  /// One chunk's result: for each query, its largest score, total weight and weighted sum.
  struct Partial {
    explicit Partial(float* memory)
        : largest(memory), total(memory + kMaxQueries), sums(memory + 2 * kMaxQueries) {}
    float *largest, *total, *sums;
  };

  Queries queries(int64_t run) const {
    return attention_.queries(run / runs_each_, run % runs_each_ * count_, count_);
  }

  void attend(const Queries& run, int64_t first_chunk, int64_t end_chunk, float* partials) const {
    const AttentionKernels& kernels = attention_kernels();
    const AttentionProblem& problem = attention_.problem;
    const HeadRows k(problem.k, run.batch, run.key_head), v(problem.v, run.batch, run.key_head);
    const Visible visible = attention_.visible(run);
    Workspace queries(run.count * attention_.key_stride);
    attention_.load_queries(run, queries.data());
    k.arrange(queries.data(), run.count);
    alignas(64) float scores[kMaxQueries * kChunkKeys];

    for (int64_t chunk = first_chunk; chunk < end_chunk; ++chunk) {
      const Partial partial(partials + chunk * partial_size_);
      const int64_t start = needed_.begin + chunk * kChunkKeys;
      const KeyRange keys = visible.any.within({start, start + kChunkKeys});
      if (keys.size() == 0) {
        std::fill_n(partial.largest, partial_size_, 0.0F);
        std::fill_n(partial.largest, kMaxQueries, kHiddenScore);
        continue;
      }
      k.dots({run.count, keys.size(), attention_.key_width, queries.data(), attention_.key_stride,
              1, scores, kChunkKeys},
             keys.begin);
      if (problem.cap) kernels.soft_cap(scores, run.count, kChunkKeys, keys.size(), *problem.cap);
      for (int64_t i = 0; i < run.count; ++i) {
        const KeySpan own = visible.each[i].within(keys);
        kernels.weigh_row(scores + i * kChunkKeys, keys.size(),
                          own.needs_mask() ? attention_.mask_row(run, i, keys.begin) : nullptr,
                          attention_.mask.type(), own.seen.begin - keys.begin,
                          own.seen.end - keys.begin, partial.largest[i], partial.total[i]);
      }
      v.weighted_sums({run.count, attention_.value_width, keys.size(), scores, kChunkKeys, 1,
                       partial.sums, attention_.value_stride},
                      keys.begin);
    }
  }

  void merge(const Queries& run, float* partials) const {
    const GemmKernels& products = gemm_kernels();
    const int64_t stride = attention_.value_stride;
    Workspace memory(count_ * stride + chunks_);
    float* factors = memory.data() + count_ * stride;
    const auto chunk = [&](int64_t index) { return Partial(partials + index * partial_size_); };

    for (int64_t i = 0; i < run.count; ++i) {
      const float sink = attention_.sink(run, i);
      // Starting from a finite number keeps the differences from being NaN when no key is seen.
      float largest = std::max(std::numeric_limits<float>::lowest(), sink);
      for (int64_t c = 0; c < chunks_; ++c) largest = std::max(largest, chunk(c).largest[i]);
      float total = attention_.problem.sinks ? std::exp(sink - largest) : 0;
      for (int64_t c = 0; c < chunks_; ++c) {
        factors[c] = std::exp(chunk(c).largest[i] - largest);
        total += factors[c] * chunk(c).total[i];
      }
      for (int64_t c = 0; c < chunks_; ++c) {
        factors[c] = total != 0 ? factors[c] / total : attention_.problem.empty_output;
      }
      products.multiply(
          {1, attention_.value_width, chunks_, factors, 0, 1, memory.data() + i * stride, stride},
          products.rows_at(chunk(0).sums + i * stride, partial_size_), nullptr);
    }
    attention_.store_rows(memory.data(), run, out_);
  }

  const Attention& attention_;
  const Tensor& out_;
  const int64_t runs_each_, count_;
  const KeyRange needed_;
  const int64_t chunks_, partial_size_;
};

template <AttentionProblem (*kProblemOf)(const Task&)>
void attention_kernel(Task& task) {
  AttentionProblem problem = kProblemOf(task);
  if (problem.extra) problem.join_extra_keys(task.backend());
  const Attention attention(problem);
  const bool is_few = FewQueries::suits(attention);
  for (KeyValues* stored : {&problem.k, &problem.v}) {
    if (is_few || stored->format) *stored = with_dense_rows(std::move(*stored));
  }
  const Shape& shape = problem.q.shape;
  // Models next swap heads and positions and merge the heads, which this layout makes a view.
  const Tensor out = Tensor::empty({shape[0], shape[2], shape[1], problem.v.width}, problem.q.dtype)
                         .permuted({0, 2, 1, 3});
  is_few ? FewQueries(attention, out).run() : attend_with_many(attention, out);
  alias_attention_output(task, out);
}

/// Few queries do not repay decoding a cache to floats, which `quantized_matmul` does not do for
/// them.
bool supports_fused(const Step& step, const Bindings& bound) {
  const auto& match = static_cast<const AttentionMatch&>(*step.plan);
  if (!match.k.is_packed) return true;
  const auto [key_width, value_width, rows] = match.sizes(bound);
  const auto format = [&](int32_t product) {
    return bound.params<op::QuantizedMatmulParams>(product).format;
  };
  return rows > kPanelQueries / 2 || (can_stream(format(match.k.product), key_width) &&
                                      can_stream(format(match.v.product), value_width));
}

const RegisterSupport kSupport(op::kFusedAttention, DeviceType::cpu, supports_fused);
const RegisterKernel kAttention(op::kAttention, DeviceType::cpu,
                                attention_kernel<AttentionProblem::of>);
const RegisterKernel kFused(op::kFusedAttention, DeviceType::cpu,
                            attention_kernel<fused_attention_problem>);

}  // namespace
}  // namespace brazen::cpu
