// Attention on a pool of pages. The tables are device data, so every choice here follows from
// shapes, and the kernels find their own work.

#include "core/ops/paged.h"

#include <algorithm>
#include <bit>

#include "cuda/attention/attention.h"
#include "cuda/device/faults.h"
#include "cuda/kernels/attention/paged_args.h"
#include "cuda/launch/replay.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

static_assert(sizeof(Sequence) == sizeof(op::PagedSequence));

/// Tiles beyond those that the tokens fill, for the ends of sequences. Blocks with nothing to do
/// still take a multiprocessor's turn.
constexpr int64_t kSpareTiles = 16;

void throw_bad_table() {
  fail<std::out_of_range>("paged_attention",
                          "A sequence is out of order, or its tokens or pages are out of range.");
}

/// As if all tokens were one sequence, and each page an entry of a batch.
AttentionProblem as_one_problem(const PagedProblem& paged) {
  const Tensor& q = paged.q;
  AttentionProblem problem{
      .q = q.view({1, q.dim(1), q.dim(0), q.dim(2)}, {0, q.stride(1), q.stride(0), q.stride(2)}),
      .k = paged.k,
      .v = paged.v,
      .scale = paged.scale,
      .causal = true,
      .sinks = paged.sinks,
      .cap = paged.cap};
  // The kernels look for the largest score before they scale it. See kScaledFirst.
  if (!problem.cap && !(problem.scale > 0)) problem.cap = 1;
  return problem;
}

bool has_short_strides(const AttentionArgs& args) {
  const auto is_short = [](const HeadTensor& pool) {
    return std::min(pool.batch_stride, pool.position_stride) >= 0 &&
           std::max(pool.batch_stride, pool.position_stride) <= INT32_MAX;
  };
  return std::ranges::all_of(
      std::array{args.k, args.v, args.key_groups.scales, args.key_groups.biases,
                 args.value_groups.scales, args.value_groups.biases},
      is_short);
}

void launch_decoding(const AttentionShape& shape, const AttentionPlan& plan,
                     const std::string& cache, PagedArgs args) {
  const int64_t slices = ceil_div(shape.value_width, plan.value_width);
  const int64_t round = plan.warps * plan.step;
  const Tensor partials =
      empty({2 * plan.splits * slices, kWarpRows, plan.value_width + kPartialExtra}, float32);
  args.partials = partials.as<float>();
  args.round = divider_by(round);
  args.merge_cost = merge_cost(shape, plan, args.group_size);
  AttentionPlan of_warp = plan;
  of_warp.warps = 1;
  launch(kernel("attention/paged_decoding.cuh", "paged_decoding", traits_of(shape, of_warp), cache),
         {{plan.splits, slices}, plan.warps * kWarp, plan.shared_bytes, true}, args);
}

void launch_prefill(const AttentionShape& shape, const AttentionPlan& plan,
                    const std::string& cache, PagedArgs args) {
  const int64_t slices = ceil_div(shape.value_width, kMaxSliceWidth);
  const int64_t rows = plan.warps * kWarpRows;
  const int64_t sequences = std::min(args.sequence_count, args.queries / (args.few_tokens + 1));
  const int64_t tiles = ceil_div(shape.rows, rows) + std::min(sequences - 1, kSpareTiles);
  Temporaries temporaries;
  if (most_prefill_splits(shape.seen_keys) > 1) {
    args.split_blocks = static_cast<int>(gpu().processors / slices);
    const Shape partials{gpu().processors, rows, plan.value_width + kLaneSoftmaxes};
    args.partials = temporaries.keep(empty(partials, float32)).as<float>();
  }
  const int64_t blocks = std::max<int64_t>(tiles * args.kv_heads.divisor, args.split_blocks);
  launch(kernel("attention/paged_prefill.cuh", "paged_prefill", traits_of(shape, plan), cache),
         {{blocks, slices}, plan.warps * kWarp, plan.shared_bytes, true}, args);
}

void paged_attention_kernel(Task& task) {
  keep_buffers();
  const PagedProblem paged = PagedProblem::of(task);
  const AttentionProblem problem = as_one_problem(paged);
  const int64_t tokens = paged.q.dim(0), heads = paged.q.dim(1), count = paged.sequences.dim(0);
  const int64_t entries = paged.page_count() > 0 ? paged.pages.size() : 0;
  if (std::max({tokens * heads, count, entries, paged.page_count()}) > kMaxPositions) {
    return task.run_on_cpu("it has too many queries or pages");
  }
  const int64_t window =
      paged.window > 0 ? std::min<int64_t>(paged.window, kMaxPositions) : kMaxPositions;
  AttentionShape shape(problem);
  shape.pairs = paged.k.rows.dim(1);
  shape.keys = shape.seen_keys = std::min(entries * paged.page_size(), window);
  if (problem.cap && !paged.cap) shape.score_options = kScaledFirst;
  const std::optional<AttentionPlan> decoding = plan_paged_decoding(shape, count);
  if (!decoding) return task.run_on_cpu("its heads are too wide for shared memory");

  Temporaries temporaries;
  PagedArgs args{attention_args(problem, shape, temporaries)};
  const std::string cache = bind_cache(problem, shape, args, temporaries);
  if (!has_short_strides(args)) return task.run_on_cpu("its pages are reversed or far apart");
  args.sequences = temporaries.keep(row_major(paged.sequences, sizeof(Sequence))).as<Sequence>();
  args.list = {temporaries.keep(row_major(paged.pages)).as<int>(), static_cast<int>(entries),
               static_cast<int>(paged.page_count()),
               std::countr_zero(static_cast<uint64_t>(paged.page_size()))};
  args.fault = replayable_fault_flag(throw_bad_table);
  args.sequence_count = static_cast<int>(count);
  args.window = static_cast<int>(window);

  Tensor out = empty({tokens, heads, shape.value_width}, shape.dtype);
  out.shape.back() = paged.v.width;
  args.out = {out.data, 0, out.stride(1), out.stride(0)};

  // With no more tokens than sequences, a second launch would nearly always find nothing to do.
  const int64_t few = few_paged_tokens(shape, count, args.group_size);
  const bool has_prompts = count > 0 && tokens > std::max(count, few);
  const auto prefill = has_prompts ? plan_paged_prefill(shape) : std::nullopt;
  args.few_tokens = static_cast<int>(prefill ? few : tokens);
  launch_decoding(shape, *decoding, cache, args);
  if (prefill) launch_prefill(shape, *prefill, cache, args);
  task.alias(out);
}

const RegisterKernel kPagedAttention(op::kPagedAttention, DeviceType::gpu, paged_attention_kernel);

}  // namespace
}  // namespace brazen::cuda
