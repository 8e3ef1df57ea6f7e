// Attention for a few queries, at the speed of memory.

#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/attention/forward.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

constexpr int64_t kMaxQueries = 32, kChunkKeys = 256;

/// Reads a key head where it lies, once for each run of its queries. The keys are cut into fixed
/// chunks whose results are merged in order, so they come out the same however they are shared out.
class FewQueries final : public Forward {
 public:
  FewQueries(const Attention& attention, const Tensor& out)
      : attention_(attention),
        out_(out),
        runs_each_(ceil_div(attention.queries_per_pair, kMaxQueries)),
        count_(ceil_div(attention.queries_per_pair, runs_each_)),
        needed_{attention.band(0).begin, attention.band(attention.problem.q.dim(2) - 1).end},
        chunks_(ceil_div(needed_.end, kChunkKeys) - needed_.begin / kChunkKeys),
        partial_size_(count_ * attention.value_stride + 2 * kMaxQueries) {}

  double work() const override {
    // Reading an element takes about as long as 32 multiply-adds, however few queries use it.
    return static_cast<double>(runs() * (needed_.size() + 1)) *
           static_cast<double>(attention_.key_stride + attention_.value_stride) * 32;
  }

  int64_t divide(int threads, double all_work) override {
    const bool are_even = all_work == work() && attention_.queries_per_pair % count_ == 0;
    // How many runs like these make a thread's share.
    const double share = all_work / threads / (work() / static_cast<double>(runs()));
    if (threads == 1 || (are_even && runs() % threads == 0) || share >= 4 || chunks_ <= 1) {
      return runs();
    }
    each_ = static_cast<int64_t>(std::ceil(share / 8 * static_cast<double>(chunks_)));
    pieces_ = ceil_div(chunks_, each_);
    partials_ = Buffer::allocate(runs() * chunks_ * partial_size_ * int64_t{sizeof(float)});
    finished_ = std::vector<std::atomic<int64_t>>(runs());
    return runs() * pieces_;
  }

  void run(int64_t task) override {
    const int64_t index = task / pieces_;
    const Queries run = queries(index);
    if (!partials_) {
      Workspace partials(chunks_ * partial_size_);
      attend(run, 0, chunks_, partials.data());
      return merge(run, partials.data());
    }
    float* partials = reinterpret_cast<float*>(partials_.data()) + index * chunks_ * partial_size_;
    const int64_t first = task % pieces_ * each_;
    attend(run, first, std::min(chunks_, first + each_), partials);
    if (++finished_[index] == pieces_) merge(run, partials);
  }

 private:
  /// One chunk's result: for each query, its largest score, total weight and weighted sum.
  struct Partial {
    explicit Partial(float* memory)
        : largest(memory), total(memory + kMaxQueries), sums(memory + 2 * kMaxQueries) {}
    float *largest, *total, *sums;
  };

  int64_t runs() const { return attention_.pairs * runs_each_; }
  Queries queries(int64_t run) const {
    return attention_.queries(run / runs_each_, run % runs_each_ * count_, count_);
  }

  void attend(const Queries& run, int64_t first_chunk, int64_t end_chunk, float* partials) const {
    const AttentionKernels& kernels = attention_kernels();
    const AttentionProblem& problem = attention_.problem;
    const HeadRows k = attention_.keys(run), v = attention_.values(run);
    const Visible visible = attention_.visible(run);
    Workspace queries(run.count * attention_.key_stride);
    attention_.load_queries(run, queries.data());
    k.arrange(queries.data(), run.count);
    alignas(64) float scores[kMaxQueries * kChunkKeys];

    for (int64_t chunk = first_chunk; chunk < end_chunk; ++chunk) {
      const Partial partial(partials + chunk * partial_size_);
      const int64_t start = (needed_.begin / kChunkKeys + chunk) * kChunkKeys;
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

  // Runs may be cut into pieces of `each_` chunks. Whoever finishes a run's last piece merges it.
  int64_t pieces_ = 1, each_ = 0;
  Buffer partials_;
  std::vector<std::atomic<int64_t>> finished_;
};

}  // namespace

bool has_few_queries(const AttentionProblem& problem) {
  const KeyValues &k = problem.k, &v = problem.v;
  if (!can_stream(k.format, k.width) || !can_stream(v.format, v.width)) return false;
  const Shape& q = problem.q.shape;
  const int64_t count = q[1] / k.rows.dim(1) * q[2];
  if (count <= kPanelQueries / 4) return true;
  // One panel does not repay widening a long context, and threads could not share it.
  if (count <= kPanelQueries && problem.key_count() > kChunkKeys) return true;
  // Latent attention has many heads for one key head, but too few to give each thread a panel.
  return q[2] == 1 && q[0] * q[1] <= 2 * kPanelQueries;
}

std::unique_ptr<Forward> with_few_queries(const Attention& attention, const Tensor& out) {
  return std::make_unique<FewQueries>(attention, out);
}

}  // namespace brazen::cpu
