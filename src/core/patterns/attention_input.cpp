#include "core/patterns/attention_input.h"

#include <algorithm>

#include "core/ops/fast.h"
#include "core/ops/graph.h"
#include "core/ops/paged.h"
#include "core/ops/shape.h"
#include "core/patterns/input_chain.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

using namespace attention_input;
using Plan = AttentionInputPlan;

// The branches of one layer lie close together, with their projections and weights between them.
constexpr int32_t kSearchedVertices = 96;
// The kernels count rows in 32 bits.
constexpr int64_t kMaxElements = int64_t{1} << 30;

/// The input that is the one value which a vertex multiplies by, or -1.
int32_t factor_of(const Dag& dag, int32_t vertex) {
  if (dag[vertex].op != &op::kElementwise ||
      dag[vertex].function != static_cast<int32_t>(scalar::Function::multiply)) {
    return -1;
  }
  for (const int32_t input : dag.inputs(vertex)) {
    if (dag[input].op == nullptr && dag[input].size_class == 1) return input;
  }
  return -1;
}

/// Follows a branch back from where it ends. Its members are empty if none ends there.
Chain chain_to(const Rewriter& graph, int32_t end) {
  const Dag& dag = graph.dag;
  Chain chain;
  int32_t at = end;
  const auto can_take = [&] { return at == end ? graph.is_free(at) : has_one_reader(graph, at); };
  const auto take = [&](int32_t next) {
    chain.members.push_back(at);
    return std::exchange(at, next);
  };
  // A slice that is held may have to let go of its array, which only a step of its own does.
  if (graph.is_free(at, op::kSlice) && !dag[at].is_held) chain.slice = take(graph.input(at));
  if (graph.is_free(at, op::kSliceUpdate) && graph.users(graph.input(at)).size() == 1) {
    chain.write = take(graph.input(at, 1));
  } else if (chain.slice >= 0) {
    return {};
  } else if (is_page_write(graph, at)) {
    at = take_page_writes(graph, at, chain);
  } else if (is_paged_query(graph, at)) {
    at = take_paged_query(graph, at, chain);
  }
  // RoPE that was refused above stays apart.
  if (at != chain.paged_rows && can_take() && dag[at].op == &op::kRope)
    chain.rope = take(graph.input(at));
  chain.first_view = chain.members.size();
  if (chain.members.empty()) return {};
  while (can_take()) {
    const int32_t first = dag.inputs(at).empty() ? -1 : graph.input(at);
    const int32_t factor = chain.scale < 0 && chain.norm < 0 ? factor_of(dag, at) : -1;
    if (factor >= 0) {
      chain.factor = factor;
      chain.scale = take(factor == first ? graph.input(at, 1) : first);
      chain.whole_rows = chain.members.size();
    } else if (dag[at].op == &op::kNorm && chain.norm < 0) {
      chain.norm = take(first);
      chain.whole_rows = chain.members.size();
    } else if (is_plain_view(dag[at].op) && dag[first].op != nullptr) {
      // That of an evaluated array stays apart, so that it can run before a write to the array.
      take(first);
    } else {
      break;
    }
  }
  chain.source = at;
  // Filling with one value is better left to the copy kernel, which takes it as an argument.
  return dag[at].op == &op::kBroadcast || dag[at].size_class == 1 ? Chain{} : chain;
}

bool computes(const Chain& chain) {
  return chain.rope >= 0 || chain.whole_rows > 0 || chain.page_writes.size() > 1;
}

/// Whether a view leaves each row of its input whole.
bool keeps_rows(const Bindings& bound, Plan::View view, int32_t input) {
  const Shape &before = bound.shape(input), &after = bound.shape(view.vertex);
  if (before.empty() || after.empty() || before.back() != after.back()) return false;
  const auto& words = bound.params(view.vertex).words;
  if (view.op == &op::kTranspose) return words.back() == std::ssize(words) - 1;
  return view.op != &op::kSlice || words.back() == 1;
}

bool has_fitting_shapes(const Rewriter& graph, const Chain& chain) {
  const bool is_paged = chain.paged_rows >= 0;
  const int32_t written = chain.write >= 0 ? graph.input(chain.write, 1) : chain.paged_rows;
  const int32_t rows = chain.rope >= 0 ? chain.rope : written;
  SmallVector<std::pair<Plan::View, int32_t>, 2> views;
  for (size_t i = chain.first_view; i < chain.whole_rows; ++i) {
    const int32_t member = chain.members[i];
    if (!is_plain_view(graph.dag[member].op)) continue;
    views.push_back({{graph.dag[member].op, member}, graph.input(member)});
  }
  const int32_t unscaled =
      chain.scale < 0 ? -1
                      : graph.input(chain.scale, 0) + graph.input(chain.scale, 1) - chain.factor;
  return graph.holds([=, write = chain.write, rope = chain.rope, scale = chain.scale,
                      factor = chain.factor](const Bindings& bound) {
    const Shape& shape = bound.shape(rows);
    const int64_t size = product(shape);
    if (shape.size() != (is_paged && rope < 0 ? 3 : 4) || size == 0) return false;
    // A prompt's rows go to a contiguous cache through the ops' own kernels.
    const int64_t turned = rope >= 0 ? bound.params<op::RopeParams>(rope).dims : 0;
    const bool may_be_many = (is_paged || shape[2] == 1) && Plan::is_in_packs(shape.back(), turned);
    return size <= (may_be_many ? kMaxElements : Plan::kFewElements) &&
           (write < 0 || bound.params(write).words.back() == 1) &&
           (scale < 0 || (bound.shape(unscaled) == bound.shape(scale) &&
                          bound.dtype(unscaled) == bound.dtype(scale) && bound.scalar(factor))) &&
           std::ranges::all_of(
               views, [&](const auto& each) { return keeps_rows(bound, each.first, each.second); });
  });
}

/// The dtype that one kernel for all these works in, if there is one.
std::optional<Dtype> common_dtype(const Dag& dag, std::span<const Chain> chains) {
  std::optional<Dtype> computed;
  int64_t narrowest = 4;
  for (const Chain& chain : chains) {
    const Dtype own =
        dag[chain.page_writes.empty() ? chain.members[0] : chain.page_writes.back()].dtype;
    narrowest = std::min<int64_t>(narrowest, size_of(own));
    if (computes(chain) && std::exchange(computed, own).value_or(own) != own) return {};
  }
  const Dtype dtype = computed.value_or(narrowest == 4 ? float32 : bfloat16);
  const bool is_float = dtype == float32 || dtype == float16 || dtype == bfloat16;
  return is_float && size_of(dtype) <= narrowest ? std::optional(dtype) : std::nullopt;
}

Plan::Branch join(const Rewriter& graph, const Chain& chain, Group& group) {
  const auto stage = [&](int32_t vertex, std::span<const int32_t> inputs) {
    Plan::Stage made{vertex};
    for (const int32_t input : inputs) made.inputs.push_back(group.operand(input));
    return made;
  };
  const auto output = [&](int32_t vertex) {
    group.add(vertex, Group::Role::result);
    return static_cast<int>(std::ranges::find(group.results, vertex) - group.results.begin());
  };
  const Dag& dag = graph.dag;
  Plan::Branch branch{group.operand(chain.source)};
  for (size_t i = chain.members.size(); i-- > 0;) {
    const int32_t member = chain.members[i];
    group.add(member);
    if (i >= chain.first_view && is_plain_view(dag[member].op)) {
      branch.views.push_back({dag[member].op, member});
    }
  }
  if (chain.norm >= 0) branch.norm = stage(chain.norm, dag.inputs(chain.norm).subspan(1));
  branch.factor = chain.factor;
  if (chain.factor >= 0) group.operand(chain.factor);
  if (chain.rope >= 0) branch.rope = stage(chain.rope, dag.inputs(chain.rope).subspan(1));
  for (const int32_t write : chain.page_writes) {
    branch.pools.push_back({group.operand(graph.input(write)), output(write)});
    branch.slots = group.operand(graph.input(write, 2));
  }
  if (!branch.pools.empty()) return branch;
  if (chain.write >= 0) branch.write = stage(chain.write, dag.inputs(chain.write).first(1));
  branch.is_by_token = chain.paged_rows >= 0;
  branch.output = output(chain.write >= 0 ? chain.write : chain.members[0]);
  branch.slice.vertex = chain.slice;
  if (chain.slice >= 0) branch.slice_output = output(chain.slice);
  return branch;
}

}  // namespace

bool match_attention_input(const Rewriter& graph, Group& group) {
  const int32_t root = group.root();
  const Op* last = graph.dag[root].op;
  if (last != &op::kSlice && last != &op::kSliceUpdate && last != &op::kRope &&
      last != &op::kWritePages && !is_paged_query(graph, root)) {
    return false;
  }
  auto plan = std::make_shared<Plan>();
  std::vector<Chain> chains;
  size_t kernels = 0;
  for (int32_t end = root; end >= std::max(root - kSearchedVertices, 0); --end) {
    if (end < root && (chains.empty() || chains.size() == Plan::kMaxBranches)) break;
    if (end < root && group.has(end)) continue;
    const Chain& chain = chains.emplace_back(chain_to(graph, end));
    const auto is_taken = [&](int32_t member) { return member != root && group.has(member); };
    if (!chain.members.empty() && std::ranges::none_of(chain.members, is_taken)) {
      Group grown = group;
      Plan::Branch branch = join(graph, chain, grown);
      const auto is_member = [&](const Step::Operand& each) { return grown.has(each.slot); };
      const std::optional<Dtype> dtype = common_dtype(graph.dag, chains);
      if (dtype && std::ranges::none_of(grown.operands, is_member) &&
          graph.accepts(op::kAttentionInput, grown) && has_fitting_shapes(graph, chain)) {
        group = std::move(grown);
        plan->branches.push_back(std::move(branch));
        plan->dtype = *dtype;
        kernels += std::ranges::count_if(
            chain.members, [&](int32_t member) { return !is_view(graph.dag[member].op); });
        continue;
      }
    }
    chains.pop_back();
  }
  group.plan = std::move(plan);
  return kernels > 1;
}

}  // namespace brazen
