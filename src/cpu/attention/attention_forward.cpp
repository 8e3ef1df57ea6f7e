// Attention for many queries, a tile of scores at a time, and for few, at the speed of memory.

#include <cmath>
#include <limits>

#include "cpu/attention/attention.h"
#include "cpu/copy.h"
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
    float* queries;
    float* sums;
  } storage[kMaxPanels];
  const std::span<Panel> all(storage, panels);

  for (int64_t i = 0; i < panels; ++i) {
    Panel& panel = all[i];
    panel.run = attention.queries(pair, (first_panel + i) * kPanelQueries, kPanelQueries);
    panel.queries = value_rows + kKeys * value_stride + i * panel_size;
    panel.sums = panel.queries + key_stride * kPanelQueries;
    attention.start_softmax(panel.run, panel.softmax);
    attention.load_queries(panel.run, key_rows);
    rows_to_tile(key_rows, panel.run.count, attention.key_width, panel.queries);
    std::fill_n(panel.sums, value_width * kPanelQueries, 0.0F);
  }

  const Queries& any = all.front().run;
  const KeyRange needed{attention.visible(any).begin, attention.visible(all.back().run).end};
  // Blocks start at fixed keys, so that rounding does not depend on how panels are shared out.
  for (int64_t start = needed.begin / kKeys * kKeys; start < needed.end; start += kKeys) {
    const KeyRange block = KeyRange{start, start + kKeys}.within(needed);
    const Matrix keys = Attention::key_rows(attention.k, any, block.begin);
    const Matrix values = Attention::key_rows(attention.v, any, block.begin);
    products.pack(keys, block.size(), attention.key_width, products.rows_at(key_rows, key_stride));
    products.pack(values, block.size(), value_width, products.rows_at(value_rows, value_stride));
    const int64_t coming = std::min(kKeys, needed.end - block.end);
    Lookahead next_keys = lookahead_for(keys, block.size(), coming, 0, attention.key_width);
    Lookahead next_values = lookahead_for(values, block.size(), coming, 0, value_width);

    for (Panel& panel : all) {
      const KeyRange seen = attention.visible(panel.run).within(block);
      const int64_t skipped = seen.begin - block.begin;
      if (seen.size() == 0 ||
          !attention.score(panel.run, panel.queries, key_rows + skipped * key_stride, seen, scores,
                           &next_keys)) {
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
    kernels.normalize(panel.sums, value_width, panel.run.count, panel.softmax);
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

/// Reads each key head once, where it lies, for all its queries. The keys are cut into fixed chunks
/// whose results are merged in order, so they come out the same however they are shared out.
class FewQueries {
 public:
  static constexpr int64_t kMaxQueries = 16;

  FewQueries(const Attention& attention, const Tensor& out)
      : attention_(attention),
        out_(out),
        k_(with_dense_rows(attention.k)),
        v_(with_dense_rows(attention.v)),
        count_(attention.queries_per_pair),
        needed_(attention.visible(attention.queries(0, 0, count_))),
        chunks_(ceil_div(needed_.size(), kChunkKeys)),
        partial_size_(count_ * attention.value_stride + 2 * kMaxQueries) {}

  void run() const {
    // Reading an element takes about as long as 32 multiply-adds, however few queries use it.
    const int threads = threads_for(attention_.work / static_cast<double>(count_) * 32);
    const int64_t pairs = attention_.pairs;
    if (pairs % threads == 0 || pairs >= 4 * threads || chunks_ <= 1) {
      return share(threads, pairs, [&](int64_t pair) {
        Workspace partials(chunks_ * partial_size_);
        attend(pair, 0, chunks_, partials.data());
        merge(pair, partials.data());
      });
    }
    Workspace partials(pairs * chunks_ * partial_size_);
    const auto of_pair = [&](int64_t pair) {
      return partials.data() + pair * chunks_ * partial_size_;
    };
    const int64_t each = ceil_div(pairs * chunks_, 8 * threads);
    const int64_t pieces = ceil_div(chunks_, each);
    parallel_tasks(pairs * pieces, [&](int64_t task) {
      const int64_t first = task % pieces * each;
      attend(task / pieces, first, std::min(chunks_, first + each), of_pair(task / pieces));
    });
    parallel_for(pairs, grain_for(chunks_ * partial_size_), [&](int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair) merge(pair, of_pair(pair));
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

  void attend(int64_t pair, int64_t first_chunk, int64_t end_chunk, float* partials) const {
    const GemmKernels& products = gemm_kernels();
    const Queries run = attention_.queries(pair, 0, count_);
    Workspace queries(count_ * attention_.key_stride);
    attention_.load_queries(run, queries.data());
    products.arrange_for_dots(queries.data(), attention_.key_stride, count_, attention_.key_width,
                              k_.dtype);
    alignas(64) float scores[kMaxQueries * kChunkKeys];

    for (int64_t chunk = first_chunk; chunk < end_chunk; ++chunk) {
      const Partial partial(partials + chunk * partial_size_);
      const int64_t start = needed_.begin + chunk * kChunkKeys;
      const KeyRange keys{start, std::min(start + kChunkKeys, needed_.end)};
      products.multiply_dots({count_, keys.size(), attention_.key_width, queries.data(),
                              attention_.key_stride, 1, scores, kChunkKeys},
                             Attention::key_rows(k_, run, start).transposed());
      for (int64_t i = 0; i < count_; ++i) {
        const KeyRange seen = attention_.visible(attention_.position_of(run, i)).within(keys);
        attention_kernels().weigh_row(scores + i * kChunkKeys, keys.size(),
                                      attention_.mask_row(run, i, start), attention_.mask_dtype(),
                                      seen.begin - start, seen.end - start, partial.largest[i],
                                      partial.total[i]);
      }
      // A row of values can take several passes, so few enough to stay in the first-level cache.
      constexpr int64_t kRows = 32;
      for (int64_t at = 0; at < keys.size(); at += kRows) {
        products.multiply_streamed(
            {count_, attention_.value_width, std::min(kRows, keys.size() - at), scores + at,
             kChunkKeys, 1, partial.sums, attention_.value_stride, at > 0},
            Attention::key_rows(v_, run, start + at), kRows);
      }
    }
  }

  void merge(int64_t pair, float* partials) const {
    const GemmKernels& products = gemm_kernels();
    const Queries run = attention_.queries(pair, 0, count_);
    const int64_t stride = attention_.value_stride;
    Workspace memory(count_ * stride + chunks_);
    float* factors = memory.data() + count_ * stride;
    const auto chunk = [&](int64_t index) { return Partial(partials + index * partial_size_); };

    for (int64_t i = 0; i < count_; ++i) {
      const float sink = attention_.sink(run, i);
      // Starting from a finite number keeps the differences from being NaN when no key is seen.
      float largest = std::max(std::numeric_limits<float>::lowest(), sink);
      for (int64_t c = 0; c < chunks_; ++c) largest = std::max(largest, chunk(c).largest[i]);
      float total = attention_.params.has_sinks != 0 ? std::exp(sink - largest) : 0;
      for (int64_t c = 0; c < chunks_; ++c) {
        factors[c] = std::exp(chunk(c).largest[i] - largest);
        total += factors[c] * chunk(c).total[i];
      }
      for (int64_t c = 0; c < chunks_ && total != 0; ++c) factors[c] /= total;
      products.multiply(
          {1, attention_.value_width, chunks_, factors, 0, 1, memory.data() + i * stride, stride},
          products.rows_at(chunk(0).sums + i * stride, partial_size_), nullptr);
    }
    attention_.store_rows(memory.data(), run, out_);
  }

  const Attention& attention_;
  const Tensor& out_;
  const Tensor k_, v_;
  const int64_t count_;
  const KeyRange needed_;
  const int64_t chunks_, partial_size_;
};

void attention_kernel(Task& task) {
  const Attention attention(task);
  const Shape& shape = task.output().shape;
  // Models next swap heads and positions and merge the heads, which this layout makes a view.
  const Tensor out = Tensor::empty({shape[0], shape[2], shape[1], shape[3]}, task.output().dtype)
                         .permuted({0, 2, 1, 3});
  if (attention.queries_per_pair <= FewQueries::kMaxQueries) {
    FewQueries(attention, out).run();
  } else {
    attend_with_many(attention, out);
  }
  task.alias(out);
}

const RegisterKernel kAttention(op::kAttention, DeviceType::cpu, attention_kernel);

}  // namespace
}  // namespace brazen::cpu
