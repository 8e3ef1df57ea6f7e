// Finds the graphs that one attention kernel computes. attention_problem.cpp reads what it finds.

#include "core/patterns/attention.h"

#include <algorithm>
#include <cmath>

#include "core/ops/graph.h"
#include "core/ops/matmul.h"
#include "core/ops/quantized.h"
#include "core/ops/reduce.h"
#include "core/ops/shape.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

using scalar::Function;
using Operand = AttentionMatch::Operand;

/// Wider products are no heads, and the dense kernels serve them better.
constexpr int64_t kMaxWidth = 576;

/// Walks from a root towards its inputs. A copy can try a way and be dropped.
class Matcher {
 public:
  Matcher(const Rewriter& graph, const Group& group) : graph_(&graph), group_(group) {
    match.root = group.root();
  }

  int32_t input(int32_t vertex, size_t index = 0) const { return graph_->input(vertex, index); }
  Operand operand(int32_t vertex) { return {vertex, group_.operand(vertex)}; }

  /// Makes a vertex a member, if it is that op's and only one other reads it.
  bool take(int32_t vertex, const Op& op) {
    if (!is_private(vertex, op)) return false;
    group_.add(vertex);
    return true;
  }
  bool is(int32_t vertex, Function function) const {
    return is_private(vertex, op::kElementwise) &&
           graph_->dag[vertex].function == static_cast<int32_t>(function);
  }

  /// Moves past a conversion to `dtype`.
  int32_t skip_conversion(int32_t vertex, Dtype dtype) {
    if (!is(vertex, Function::astype) || graph_->dag[vertex].dtype != dtype) return vertex;
    group_.add(vertex);
    return input(vertex);
  }

  /// Moves past products with scalars, and quotients by them.
  int32_t skip_factors(int32_t vertex, AttentionMatch::Factors& factors) {
    for (;;) {
      const bool divides = is(vertex, Function::divide);
      if (!divides && !is(vertex, Function::multiply)) return vertex;
      const int side = !divides && is_scalar(input(vertex, 0)) ? 1 : 0;
      const int32_t scalar = input(vertex, 1 - side);
      if (!is_scalar(scalar) || (graph_->dag[vertex].same_shape >> side & 1) == 0) return vertex;
      group_.add(vertex);
      factors.push_back({operand(scalar), divides});
      vertex = input(vertex, side);
    }
  }

  /// Moves past a `where` that gives hidden keys a scalar.
  int32_t skip_where(int32_t vertex) {
    if (!is(vertex, Function::where) || !is_scalar(input(vertex, 2))) return vertex;
    group_.add(vertex);
    match.mask = operand(input(vertex, 0));
    match.fill = operand(input(vertex, 2));
    return input(vertex, 1);
  }

  /// Takes a value's views. As steps of their own they would come between the writes to a cache,
  /// and keep those from being fused.
  Operand viewed_operand(int32_t vertex, AttentionMatch::Factors* factors = nullptr) {
    SmallVector<AttentionMatch::View, 2> views;
    for (; take(vertex, op::kReshape) || take(vertex, op::kTranspose); vertex = input(vertex)) {
      views.push_back({graph_->dag[vertex].op, vertex});
    }
    Operand found = operand(factors != nullptr ? skip_factors(vertex, *factors) : vertex);
    found.views = std::move(views);
    return found;
  }

  /// For a member that is a product.
  bool take_rows(int32_t product, AttentionMatch::Rows& rows) {
    rows = {product, graph_->dag[product].op == &op::kQuantizedMatmul};
    // Neither a sum with a third matrix, nor a format other than affine.
    const size_t count = rows.is_packed ? 3 : 1;
    if (graph_->dag.inputs(product).size() != count + 1) return false;
    for (size_t i = 0; i < count; ++i) rows.parts[i] = viewed_operand(input(product, i + 1));
    return true;
  }

  /// Takes the product of queries and keys, with any scalars that come before it or after.
  bool take_product(int32_t vertex, const Op& op) {
    vertex = skip_conversion(skip_factors(vertex, match.scale), float32);
    vertex = skip_factors(vertex, match.scale);
    if (!take(vertex, op) || !take_rows(vertex, match.k)) return false;
    match.q = viewed_operand(input(vertex), &match.scale);
    return true;
  }

  /// Takes that product, and any cap on it.
  bool take_scores(int32_t vertex, const Op& op) {
    const int32_t inner = skip_factors(skip_conversion(vertex, float32), match.cap);
    if (!is(inner, Function::tanh)) {
      std::swap(match.scale, match.cap);
      return take_product(inner, op);
    }
    group_.add(inner);
    match.has_tanh = true;
    return take_product(input(inner), op);
  }

  /// Takes those scores, and any mask on them.
  bool take_masked_scores(int32_t vertex, const Op& op) {
    if (!is(vertex, Function::add)) return take_scores(skip_where(vertex), op);
    for (const int side : {0, 1}) {
      Matcher tried = *this;
      tried.group_.add(vertex);
      tried.match.mask = tried.operand(input(vertex, 1 - side));
      if (!tried.take_scores(input(vertex, side), op)) continue;
      *this = std::move(tried);
      return true;
    }
    return false;
  }

  /// For a root that is kAttention. Its mask, if it has one, is left to the caller.
  void take_op_inputs(int32_t k, int32_t v, bool has_sinks) {
    match.extends_op = true;
    match.op_q = operand(input(match.root));
    match.op_k = operand(k);
    match.op_v = operand(v);
    if (has_sinks) match.op_sinks = operand(graph_->dag.inputs(match.root).back());
  }

  /// Gives the caller's group all that was found, if `suits` holds of it.
  bool finish(Group& group, bool (*suits)(const AttentionMatch&, const Bindings&)) {
    auto plan = std::make_shared<const AttentionMatch>(std::move(match));
    if (!graph_->holds([=](const Bindings& bound) { return suits(*plan, bound); })) return false;
    group = std::move(group_);
    group.plan = std::move(plan);
    return true;
  }

  AttentionMatch match;

 private:
  bool is_private(int32_t vertex, const Op& op) const {
    const Vertex& found = graph_->dag[vertex];
    return graph_->is_free(vertex, op) && !found.is_held && graph_->users(vertex).size() == 1 &&
           found.device == graph_->dag[match.root].device;
  }
  bool is_scalar(int32_t vertex) const {
    return graph_->dag[vertex].op == nullptr && graph_->dag[vertex].size_class == 1;
  }

  const Rewriter* graph_;
  Group group_;
};

bool is_narrow_float(Dtype dtype) {
  return dtype == float32 || dtype == float16 || dtype == bfloat16;
}

/// The length of an axis, counted from the end, as broadcasting sees it.
int64_t length_of(const Shape& shape, size_t from_end) {
  return from_end <= shape.size() ? shape[shape.size() - from_end] : 1;
}

/// Whether a product is a plain one of matrices in the root's dtype.
bool is_plain(const AttentionMatch& match, const AttentionMatch::Rows& rows, bool transposes,
              const Bindings& bound) {
  const Dtype dtype = bound.dtype(match.root);
  if (bound.dtype(rows.product) != dtype || bound.shape(rows.product).size() < 2) return false;
  if (rows.is_packed) {
    return (bound.params<op::QuantizedMatmulParams>(rows.product).transpose != 0) == transposes;
  }
  return bound.params<op::MatmulParams>(rows.product).alpha == 1 &&
         bound.dtype(rows.parts[0].vertex) == dtype;
}

bool is_finite_float(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

bool are_scores_plain(const AttentionMatch& match, const Bindings& bound) {
  if (!is_plain(match, match.k, true, bound) ||
      bound.dtype(match.q.vertex) != bound.dtype(match.root) ||
      !is_finite_float(AttentionMatch::value_of(match.scale, bound)) ||
      !is_finite_float(AttentionMatch::value_of(match.cap, bound))) {
    return false;
  }
  const AttentionMatch::Sizes sizes = match.sizes(bound);
  return std::min(sizes.key_width, sizes.value_width) > 0 &&
         std::max(sizes.key_width, sizes.value_width) <= kMaxWidth;
}

double fill_of(const AttentionMatch& match, const Bindings& bound) {
  return match.fill ? bound.scalar(match.fill.vertex).value_or(NAN) : kHiddenScore;
}

bool suits_written(const AttentionMatch& match, const Bindings& bound) {
  if (!is_plain(match, match.v, false, bound) || !are_scores_plain(match, bound) ||
      !(fill_of(match, bound) < INFINITY)) {
    return false;
  }
  // A mask may add batch entries, but neither queries nor keys.
  const Shape &scores = bound.shape(match.k.product), &out = bound.shape(match.root);
  const Shape &k = match.k.parts[0].shape(bound), &v = match.v.parts[0].shape(bound);
  if (length_of(scores, 2) != length_of(out, 2) || scores.back() != length_of(v, 2) ||
      scores.back() == 0) {
    return false;
  }
  // Of five axes, the third counts the query heads that share a key head.
  return out.size() <= 4 || (out.size() == 5 && length_of(k, 3) == 1 && length_of(v, 3) == 1);
}

bool suits_two_products(const AttentionMatch& match, const Bindings& bound) {
  // The op would add a hidden key's other score to the fill, which changes nothing of so low a one.
  if (!are_scores_plain(match, bound) || !(fill_of(match, bound) <= kRemoteScore)) return false;
  const double ratio = AttentionMatch::value_of(match.scale, bound) /
                       bound.params<op::AttentionParams>(match.root).scale;
  const Shape &q = bound.shape(match.op_q.vertex), &k = bound.shape(match.op_k.vertex);
  const Shape& scores = bound.shape(match.k.product);
  const int64_t heads = length_of(match.k.parts[0].shape(bound), 3);
  const AttentionMatch::Sizes sizes = match.sizes(bound);
  // A GPU's queries take the ratio of the scales. The keys are copied, which must cost less than
  // the scores would, and the extra features start on a whole vector.
  return is_finite_float(ratio) && std::abs(ratio) <= 256 && length_of(scores, 2) == q[2] &&
         scores.back() == k[2] && (heads == 1 || heads == k[1]) &&
         2 * sizes.rows >= sizes.key_width && q[3] > 0 && q[3] % 16 == 0 && sizes.key_width > q[3];
}

bool suits_widened_cache(const AttentionMatch& match, const Bindings& bound) {
  return is_narrow_float(bound.dtype(match.op_k.vertex)) &&
         is_narrow_float(bound.dtype(match.op_v.vertex));
}

op::AttentionParams observed_params(const Rewriter& graph, int32_t root) {
  const int64_t flags = graph.observe([root](const Bindings& bound) {
    const auto params = bound.params<op::AttentionParams>(root);
    return int64_t{params.has_mask != 0} + 2 * int64_t{params.has_sinks != 0};
  });
  return {.has_mask = flags & 1, .has_sinks = flags & 2};
}

}  // namespace

bool match_written_attention(const Rewriter& graph, Group& group) {
  const Vertex& root = graph.dag[group.root()];
  if ((root.op != &op::kMatmul && root.op != &op::kQuantizedMatmul) ||
      !is_narrow_float(root.dtype)) {
    return false;
  }
  Matcher found(graph, group);
  const int32_t softmax = found.skip_conversion(found.input(group.root()), root.dtype);
  if (!found.take(softmax, op::kSoftmax)) return false;
  const Dtype dtype = graph.dag[softmax].dtype;
  return (dtype == root.dtype || dtype == float32) &&
         found.take_masked_scores(found.skip_conversion(found.input(softmax), float32), *root.op) &&
         found.take_rows(group.root(), found.match.v) && found.finish(group, suits_written);
}

bool match_attention_of_two_products(const Rewriter& graph, Group& group) {
  const int32_t root = group.root();
  if (graph.dag[root].op != &op::kAttention || graph.dag.inputs(root).size() < 4) return false;
  Matcher found(graph, group);
  // No product is a row of sinks, so this input is the mask.
  if (!found.take_product(found.skip_where(found.input(root, 3)), op::kMatmul)) return false;
  found.take_op_inputs(found.input(root, 1), found.input(root, 2),
                       graph.dag.inputs(root).size() > 4);
  return found.finish(group, suits_two_products);
}

bool match_attention_of_widened_cache(const Rewriter& graph, Group& group) {
  const int32_t root = group.root();
  if (graph.dag[root].op != &op::kAttention) return false;
  Matcher found(graph, group);
  const int32_t k = found.skip_conversion(found.input(root, 1), float32);
  const int32_t v = found.skip_conversion(found.input(root, 2), float32);
  if (k == found.input(root, 1) || v == found.input(root, 2)) return false;
  const op::AttentionParams params = observed_params(graph, root);
  found.take_op_inputs(k, v, params.has_sinks != 0);
  if (params.has_mask != 0) found.match.mask = found.operand(found.input(root, 3));
  return found.finish(group, suits_widened_cache);
}

}  // namespace brazen
