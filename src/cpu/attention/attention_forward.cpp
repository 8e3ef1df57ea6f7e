// Attention's forward kernel, and the sharing of its work among threads.

#include <vector>

#include "core/ops/quantized.h"
#include "core/patterns/attention.h"
#include "cpu/attention/forward.h"
#include "cpu/dense/gemm_tiling.h"

namespace brazen::cpu {
namespace {

template <AttentionProblem (*kProblemOf)(const Task&)>
void attention_kernel(Task& task) {
  AttentionProblem problem = kProblemOf(task);
  if (problem.extra) problem.join_extra_keys(task.backend());
  const bool is_few = has_few_queries(problem);
  for (KeyValues* stored : {&problem.k, &problem.v}) {
    if (is_few || stored->format) *stored = with_dense_rows(std::move(*stored));
  }
  const Shape& shape = problem.q.shape;
  // Models next swap heads and positions and merge the heads, which this layout makes a view.
  const Tensor out = Tensor::empty({shape[0], shape[2], shape[1], problem.v.width}, problem.q.dtype)
                         .permuted({0, 2, 1, 3});
  attend({&problem, 1}, {&out, 1});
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

void attend(std::span<const AttentionProblem> problems, std::span<const Tensor> outs) {
  std::vector<Attention> attentions;
  attentions.reserve(problems.size());
  std::vector<std::unique_ptr<Forward>> parts;
  double work = 0;
  // The tasks of a few queries are the shortest, and so go last.
  for (const bool is_few : {false, true}) {
    for (size_t i = 0; i < problems.size(); ++i) {
      if (has_few_queries(problems[i]) != is_few) continue;
      const Attention& attention = attentions.emplace_back(problems[i]);
      parts.push_back((is_few ? with_few_queries : with_many_queries)(attention, outs[i]));
      work += parts.back()->work();
    }
  }
  const int threads = threads_for(work);
  SmallVector<int64_t, 16> starts{0};
  for (const auto& part : parts) starts.push_back(starts.back() + part->divide(threads, work));
  share(threads, starts.back(), [&](int64_t task) {
    const auto* start = std::ranges::upper_bound(starts, task) - 1;
    parts[start - starts.begin()]->run(task - *start);
  });
}

}  // namespace brazen::cpu
