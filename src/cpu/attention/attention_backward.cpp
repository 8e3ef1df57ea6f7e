// Attention's cotangents, a panel of queries at a time.
//
// A thread holds the scores of one panel only, so memory grows with the keys and not with keys
// times queries. Holding them against all the panel's keys means that nothing need be kept from the
// forward pass, and that no score is computed twice.

#include <cmath>
#include <limits>
#include <optional>

#include "cpu/attention/attention.h"
#include "cpu/dense/gemm_tiling.h"
#include "cpu/pool.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

/// Works through panels of one pair of batch entry and key head.
class PanelBackward {
 public:
  /// `key_sums` gets a padded row for each key, and then one for each value.
  PanelBackward(const Attention& attention, const Task& task, int64_t pair, float* key_sums)
      : attention_(attention),
        task_(task),
        pair_(pair),
        key_sums_(key_sums),
        value_sums_(key_sums + attention.key_count * attention.key_stride),
        memory_((attention.key_count + 2 * kPanelQueries) *
                    (attention.key_stride + attention.value_stride) +
                (2 * attention.key_count + attention.key_stride) * kPanelQueries) {
    const int64_t count = attention.key_count;
    keys_ = memory_.data();
    values_ = keys_ + count * attention.key_stride;
    probabilities_ = values_ + count * attention.value_stride;
    cotangents_ = probabilities_ + count * kPanelQueries;
    query_rows_ = cotangents_ + count * kPanelQueries;
    query_tile_ = query_rows_ + kPanelQueries * attention.key_stride;
    query_sums_ = query_tile_ + kPanelQueries * attention.key_stride;
    out_rows_ = query_sums_ + kPanelQueries * attention.key_stride;
    out_tile_ = out_rows_ + kPanelQueries * attention.value_stride;

    const Queries any = attention.queries(pair, 0, 0);
    products_.pack(Attention::key_rows(attention.problem.k.rows, any), count, attention.key_width,
                   products_.rows_at(keys_, attention.key_stride));
    products_.pack(Attention::key_rows(attention.problem.v.rows, any), count, attention.value_width,
                   products_.rows_at(values_, attention.value_stride));
    std::fill(key_sums_, value_sums_ + count * attention.value_stride, 0.0F);
  }

  void add_panel(int64_t panel) {
    const Queries run = attention_.queries(pair_, panel * kPanelQueries, kPanelQueries);
    const Visible visible = attention_.visible(run);
    const KeyRange seen = visible.any;
    attention_.load_queries(run, query_rows_);
    rows_to_tile(query_rows_, run.count, attention_.key_width, query_tile_);
    attention_.load_rows(task_.input(task_.input_count() - 1), run, out_rows_,
                         attention_.value_stride);
    rows_to_tile(out_rows_, run.count, attention_.value_width, out_tile_);

    SoftmaxState softmax;
    find_probabilities(run, visible, softmax);
    products_.multiply({seen.size(), run.count, attention_.value_width,
                        values_ + seen.begin * attention_.value_stride, attention_.value_stride, 1,
                        cotangents_, kPanelQueries},
                       products_.rows_at(out_tile_, kPanelQueries), nullptr);
    float means[kPanelQueries];
    attention_kernels().softmax_backward(probabilities_, cotangents_, seen.size(), run.count,
                                         means);
    spread_cotangents(run, seen);
    store_sink_shares(run, softmax, means);
  }

 private:
  static constexpr int64_t kKeys = Attention::kTileKeys;

  void find_probabilities(const Queries& run, const Visible& visible, SoftmaxState& softmax) {
    const KeyRange seen = visible.any;
    for (int64_t key = seen.begin; key < seen.end; key += kKeys) {
      const KeyRange block{key, std::min(key + kKeys, seen.end)};
      float* scores = probabilities_ + (key - seen.begin) * kPanelQueries;
      if (!attention_.score(run, visible, query_tile_, keys_ + key * attention_.key_stride, block,
                            scores)) {
        std::fill_n(scores, block.size() * kPanelQueries, -std::numeric_limits<float>::infinity());
      }
    }
    attention_.start_softmax(run, softmax);
    attention_kernels().weigh(probabilities_, seen.size(), run.count, softmax, query_sums_, 0);
    attention_kernels().normalize(probabilities_, seen.size(), run.count, softmax, 0);
  }

  void spread_cotangents(const Queries& run, KeyRange seen) {
    const int64_t key_width = attention_.key_width;
    const int64_t key_stride = attention_.key_stride;
    const int64_t value_stride = attention_.value_stride;
    std::fill_n(query_sums_, key_width * kPanelQueries, 0.0F);
    for (int64_t key = seen.begin; key < seen.end; key += kKeys) {
      const int64_t count = std::min(kKeys, seen.end - key);
      const int64_t at = (key - seen.begin) * kPanelQueries;
      products_.multiply({count, attention_.value_width, run.count, probabilities_ + at,
                          kPanelQueries, 1, value_sums_ + key * value_stride, value_stride, true},
                         products_.rows_at(out_rows_, value_stride), nullptr);
      products_.multiply({count, key_width, run.count, cotangents_ + at, kPanelQueries, 1,
                          key_sums_ + key * key_stride, key_stride, true},
                         products_.rows_at(query_rows_, key_stride), nullptr);
      products_.multiply({key_width, run.count, count, keys_ + key * key_stride, 1, key_stride,
                          query_sums_, kPanelQueries, true},
                         products_.rows_at(cotangents_ + at, kPanelQueries), nullptr);
    }
    tile_to_rows(query_sums_, run.count, key_width, query_rows_);
    attention_.store_rows(query_rows_, run, task_.output(0), attention_.problem.scale);
  }

  void store_sink_shares(const Queries& run, const SoftmaxState& softmax, const float* means) {
    const Tensor& shares = task_.output(3);
    for (int64_t i = 0; i < run.count; ++i) {
      const float sink = attention_.sink(run, i);
      const int64_t head = run.batch * shares.shape[1] + attention_.head_of(run, i);
      shares.as<float>()[head * shares.shape[2] + attention_.position_of(run, i)] =
          sink == -std::numeric_limits<float>::infinity()
              ? 0
              : -means[i] * std::exp(sink - softmax.largest[i]) / softmax.total[i];
    }
  }

  const Attention& attention_;
  const Task& task_;
  const GemmKernels& products_ = gemm_kernels();
  const int64_t pair_;
  float *key_sums_, *value_sums_;
  Workspace memory_;
  float *keys_, *values_;
  float *probabilities_, *cotangents_;
  float *query_rows_, *query_tile_, *query_sums_;
  float *out_rows_, *out_tile_;  ///< The output's cotangent.
};

void store_key_cotangents(const Attention& attention, const Task& task, int64_t pair,
                          const float* sums) {
  for (const int output : {1, 2}) {
    const Tensor& out = task.output(output);
    const int64_t stride = round_up(out.shape[3], kRowPadding);
    gemm_kernels().finish({.out = Attention::key_rows(out, attention.queries(pair, 0, 0))}, 0,
                          attention.key_count, 0, out.shape[3], sums, stride);
    sums += attention.key_count * stride;
  }
}

void attention_backward_kernel(Task& task) {
  const auto problem = AttentionProblem::of(task);
  const Attention attention(problem);
  for (int output = 0; output < task.output_count(); ++output) task.allocate(output);
  const int threads = threads_for(2.5 * attention.work);
  const int64_t pairs = attention.pairs;
  const int64_t panels = ceil_div(attention.queries_per_pair, kPanelQueries);
  const int64_t size = attention.key_count * (attention.key_stride + attention.value_stride);
  // With few pairs, each one's panels are dealt to parts with sums of their own. That changes the
  // rounding, so the number of parts follows the shapes and not the threads.
  constexpr int64_t kWantedTasks = 16;
  const int64_t parts = std::max<int64_t>(1, std::min(kWantedTasks / pairs, panels / 4));

  const auto add_part = [&](int64_t pair, int64_t part, float* sums) {
    PanelBackward backward(attention, task, pair, sums);
    for (int64_t panel = part; panel < panels; panel += parts) backward.add_panel(panel);
  };
  if (parts == 1) {
    return share(threads, pairs, [&](int64_t pair) {
      Workspace sums(size);
      add_part(pair, 0, sums.data());
      store_key_cotangents(attention, task, pair, sums.data());
    });
  }
  Workspace sums(pairs * parts * size);
  share(threads, pairs * parts,
        [&](int64_t i) { add_part(i / parts, i % parts, sums.data() + i * size); });
  share(threads, pairs, [&](int64_t pair) {
    float* total = sums.data() + pair * parts * size;
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < size; ++i) total[i] += total[part * size + i];
    }
    store_key_cotangents(attention, task, pair, total);
  });
}

const RegisterKernel kAttentionBackward(op::kAttentionBackward, DeviceType::cpu,
                                        attention_backward_kernel);

}  // namespace
}  // namespace brazen::cpu
