// The end of a branch of "attention input" that goes to pools of pages, or to attention on them.

#include <algorithm>

#include "core/ops/fast.h"
#include "core/ops/graph.h"
#include "core/ops/paged.h"
#include "core/ops/quantize.h"
#include "core/patterns/input_chain.h"
#include "core/runtime/views.h"

namespace brazen::attention_input {
namespace {

using Plan = AttentionInputPlan;

/// Adds a write to pages. If its rows are one part of some that were quantized to 8 bits, and the
/// other parts go to the same slots, it adds the quantization and all three writes.
void take_writes(const Rewriter& graph, int32_t write, Chain& chain) {
  const Dag& dag = graph.dag;
  chain.members = {write};
  chain.page_writes = {write};
  chain.paged_rows = graph.input(write, 1);
  if (!graph.is_free(chain.paged_rows, op::kProjection)) return;
  const int32_t quantize = graph.input(chain.paged_rows);
  if (!graph.is_free(quantize, op::kQuantize) || dag[quantize].is_held) return;
  const auto parts = graph.users(quantize);
  if (parts.size() != 3) return;
  SmallVector<int32_t, 3> writes{-1, -1, -1};
  for (const int32_t part : parts) {
    if (dag[part].op != &op::kProjection || !has_one_reader(graph, part)) return;
    const int32_t user = graph.users(part)[0];
    if (!is_page_write(graph, user) || graph.input(user, 1) != part ||
        graph.input(user, 2) != graph.input(write, 2)) {
      return;
    }
    writes[graph.observe([part](const Bindings& bound) {
      return bound.params<op::ProjectionParams>(part).index;
    })] = user;
  }
  if (std::ranges::count(writes, -1) > 0) return;
  const int32_t rows = graph.input(quantize), codes = graph.input(writes[0], 1);
  if (!graph.holds([=](const Bindings& bound) {
        const int64_t width = bound.shape(rows).back();
        return width == 4 * bound.shape(codes).back() && Plan::is_in_packs(width, 0);
      })) {
    return;
  }
  chain.members = {writes[0], writes[1], writes[2]};
  chain.members.append(parts.begin(), parts.end());
  chain.members.push_back(quantize);
  chain.page_writes = std::move(writes);
  chain.paged_rows = rows;
}

/// Whether some views, from the last to the first, only drop the axis of RoPE's result that is not
/// the token's, and put the token's first.
bool gives_tokens(const Bindings& bound, int32_t rope, std::span<const Plan::View> views) {
  const Shape& shape = bound.shape(rope);
  if (shape.size() != 4 || (shape[0] != 1 && shape[2] != 1)) return false;
  const Strides strides = row_major_strides(shape);
  std::optional<Tensor> rows = Tensor{uint8, shape, strides};
  for (size_t i = views.size(); i-- > 0 && rows;) {
    const int32_t vertex = views[i].vertex;
    if (views[i].op == &op::kSlice) return false;
    rows = view_of(*rows, *views[i].op, bound.params(vertex), bound.shape(vertex));
  }
  const auto steps_by = [&](int axis, int64_t stride) {
    return rows->dim(axis) == 1 || rows->stride(axis) == stride;
  };
  return rows && rows->shape == Shape{shape[0] * shape[2], shape[1], shape[3]} &&
         steps_by(0, strides[shape[0] > 1 ? 0 : 2]) && steps_by(1, strides[1]) && steps_by(2, 1);
}

/// Adds the views between `paged_rows` and RoPE, if it can join, and gives where the chain goes
/// on.
int32_t take_views_of_rope(const Rewriter& graph, Chain& chain) {
  SmallVector<Plan::View, 4> views;
  int32_t at = chain.paged_rows;
  for (; has_one_reader(graph, at) && is_plain_view(graph.dag[at].op); at = graph.input(at))
    views.push_back({graph.dag[at].op, at});
  if (!has_one_reader(graph, at) || graph.dag[at].op != &op::kRope) return chain.paged_rows;
  if (!graph.holds([=, quantizes = chain.page_writes.size() > 1](const Bindings& bound) {
        const int64_t turned = bound.params<op::RopeParams>(at).dims;
        return gives_tokens(bound, at, views) &&
               (!quantizes || Plan::is_in_packs(bound.shape(at).back(), turned));
      })) {
    return chain.paged_rows;
  }
  for (const Plan::View& view : views) chain.members.push_back(view.vertex);
  return at;
}

}  // namespace

bool is_page_write(const Rewriter& graph, int32_t vertex) {
  return graph.is_free(vertex, op::kWritePages) && graph.users(graph.input(vertex)).size() == 1;
}

int32_t take_page_writes(const Rewriter& graph, int32_t write, Chain& chain) {
  take_writes(graph, write, chain);
  return take_views_of_rope(graph, chain);
}

bool is_paged_query(const Rewriter& graph, int32_t vertex) {
  if (!has_one_reader(graph, vertex) || !is_plain_view(graph.dag[vertex].op)) return false;
  const int32_t user = graph.users(vertex)[0];
  return graph.dag[user].op == &op::kPagedAttention &&
         graph.input(user, op::PagedAttentionParams::kQueries) == vertex;
}

int32_t take_paged_query(const Rewriter& graph, int32_t view, Chain& chain) {
  chain.paged_rows = view;
  return take_views_of_rope(graph, chain);
}

}  // namespace brazen::attention_input
