#include "core/patterns/linear_parts.h"

#include <algorithm>

#include "core/ops/fast.h"
#include "core/ops/graph.h"
#include "core/ops/indexing.h"
#include "core/ops/matmul.h"
#include "core/ops/quantized.h"
#include "core/ops/reduce.h"
#include "core/ops/shape.h"
#include "core/ops/sort.h"
#include "core/patterns/limits.h"
#include "core/scalar/function.h"

namespace brazen::linear {
namespace {

/// Above this many tokens no gemv is used. On a CPU a stage then gains nothing, and on a GPU an
/// adapter's product is better left to the tensor cores.
constexpr int64_t kFewTokens = 32;
/// Above this many, a CPU's products gain nothing from sharing a copy of x.
constexpr int64_t kCpuSiblingTokens = 512;
/// Each output reads this many elements of an adapter, at most.
constexpr int64_t kMaxRank = 32;
/// What one chain may take of a step's operands and outputs.
constexpr size_t kChainInputs = 12;
constexpr int kChainResults = 3;

constexpr int kLhs = 1, kRhs = 2, kGatheredWeights = 3;

std::span<const int64_t> leading(const Shape& shape, size_t left_out) {
  return {shape.data(), shape.size() - std::min(left_out, shape.size())};
}

bool is_narrow_float(Dtype dtype) { return dtype == float32 || is_half(dtype); }

/// The vertex that this one reshapes, or else itself.
int32_t before_reshape(const Rewriter& graph, int32_t vertex) {
  return graph.dag[vertex].op == &op::kReshape ? graph.input(vertex) : vertex;
}

/// Whether `lhs`, which is `range` or a reshape of it, numbers x's matrices in order.
bool counts_matrices(const Bindings& bound, int32_t lhs, int32_t range, int32_t x) {
  const auto numbers = bound.params<op::ArangeParams>(range);
  return numbers.integral != 0 && numbers.start == 0 && numbers.step == 1 &&
         bound.dtype(range) == int64 &&
         std::ranges::equal(bound.shape(lhs), leading(bound.shape(x), 2));
}

bool comes_from_experts(const Rewriter& graph, int32_t vertex, int depth) {
  if (graph.is_free(vertex, op::kGatherQMM)) return true;
  return depth > 0 && graph.is_free(vertex, op::kElementwise) &&
         std::ranges::any_of(graph.dag.inputs(vertex), [&](int32_t input) {
           return comes_from_experts(graph, input, depth - 1);
         });
}

/// Whether a vertex takes the axis of one row from a gathered product, perhaps after a few ops.
bool is_squeeze(const Rewriter& graph, int32_t vertex) {
  if (!graph.is_free(vertex, op::kReshape) || !comes_from_experts(graph, graph.input(vertex), 3))
    return false;
  return graph.holds([vertex, input = graph.input(vertex)](const Bindings& bound) {
    const Shape &before = bound.shape(input), &after = bound.shape(vertex);
    return before.size() >= 2 && after.size() + 1 == before.size() &&
           after.back() == before.back() &&
           std::ranges::equal(leading(after, 1), leading(before, 2));
  });
}

/// Puts an input's own inputs in its place, if it can be a member.
void try_to_join(const Rewriter& graph, int32_t vertex, int32_t time, Chain& chain, int& results) {
  const Vertex& value = graph.dag[vertex];
  const auto is_it = [&](const Chain::Input& input) { return input.vertex == vertex; };
  const Chain::Input own = *std::ranges::find_if(chain.inputs, is_it);
  if (!own.has_shape || std::ranges::count_if(chain.inputs, is_it) > 1 || !graph.is_free(vertex) ||
      value.device != graph.dag[chain.top].device || value.dtype == complex64) {
    return;
  }
  bool escapes = value.is_held;
  int others = 0;
  for (const int32_t user : graph.users(vertex)) {
    if (std::ranges::count(chain.members, user) > 0) continue;
    if (vertex != chain.top && graph.time_of(user) <= time) return;
    ++others;
  }
  escapes |= others > (vertex == chain.top ? 1 : 0);
  const bool squeezes = value.op != &op::kElementwise;
  if (squeezes ? escapes || chain.squeeze != kNone || !is_squeeze(graph, vertex)
               : escapes && results == kChainResults) {
    return;
  }
  std::vector<Chain::Input> inputs = chain.inputs;
  std::erase_if(inputs, is_it);
  // Until the end, `is_squeezed` only says that no squeeze lies between a reader and the top.
  const bool is_squeezed = own.is_squeezed && !squeezes;
  int same_shape = squeezes ? 1 : value.same_shape;
  for (const int32_t input : graph.dag.inputs(vertex)) {
    const auto is_known = [&](const Chain::Input& each) {
      return each.vertex == input && each.is_squeezed == is_squeezed;
    };
    if (std::ranges::none_of(inputs, is_known))
      inputs.push_back({input, (same_shape & 1) != 0, is_squeezed});
    same_shape >>= 1;
  }
  if (inputs.size() > kChainInputs || !fits_a_kernel(graph.dag, inputs, &Chain::Input::vertex))
    return;
  chain.inputs = std::move(inputs);
  chain.members.push_back(vertex);
  results += escapes;
  if (squeezes) chain.squeeze = vertex;
}

bool has_one_reader(const Rewriter& graph, int32_t vertex, const Op& op) {
  return graph.is_free(vertex, op) && !graph.dag[vertex].is_held && graph.users(vertex).size() == 1;
}

/// `table[rhs]`, with an axis of one row put in.
std::optional<Source> rows_by_expert(const Rewriter& graph, const Chain::Input& input,
                                     const Product& product) {
  if (input.is_squeezed || !has_one_reader(graph, input.vertex, op::kReshape)) return {};
  const int32_t gather = graph.input(input.vertex), rhs = product.form.rhs;
  if (!has_one_reader(graph, gather, op::kGather) || graph.dag.inputs(gather).size() != 2)
    return {};
  const int32_t table = graph.input(gather), indices = graph.input(gather, 1);
  if (graph.dag[indices].op != &op::kReshape || graph.input(indices) != rhs) return {};
  const int32_t own = product.vertex, weights = graph.input(own, kGatheredWeights);
  const bool fits = graph.holds([=](const Bindings& bound) {
    const Shape &result = bound.shape(own), &rows = bound.shape(table);
    const auto last_axis = std::ssize(result) - 2;
    return rows.size() == 2 && rows[0] == brazen::product(leading(bound.shape(weights), 2)) &&
           rows[1] == result.back() && std::ranges::equal(bound.shape(rhs), leading(result, 2)) &&
           std::ranges::equal(bound.shape(indices), leading(result, 1)) &&
           bound.params(gather).list_after<op::IndexingParams>() == Shape{op::kIndexed, last_axis};
  });
  if (!fits) return {};
  return Source{input,
                op::FusedLinear::Operand::Kind::by_expert,
                table,
                kNone,
                {input.vertex, gather, indices}};
}

/// An adapter's second product.
std::optional<Source> low_rank_product(const Rewriter& graph, const Chain::Input& input) {
  const int32_t vertex = input.vertex;
  if (!has_one_reader(graph, vertex, op::kMatmul) || graph.dag.inputs(vertex).size() != 2 ||
      !is_narrow_float(graph.dag[vertex].dtype)) {
    return {};
  }
  const int32_t left = graph.input(vertex), right = graph.input(vertex, 1);
  const bool fits = graph.holds([=](const Bindings& bound) {
    const Shape& shape = bound.shape(right);
    return shape.size() == 2 && shape[0] > 0 && shape[0] <= kMaxRank &&
           product(leading(bound.shape(vertex), 1)) <= kFewTokens &&
           bound.params<op::MatmulParams>(vertex).alpha == 1;
  });
  if (!fits) return {};
  return Source{input, op::FusedLinear::Operand::Kind::low_rank, left, right, {vertex}};
}

}  // namespace

std::optional<Product> product_at(const Rewriter& graph, int32_t vertex) {
  const bool is_gathered = graph.is_free(vertex, op::kGatherQMM);
  if (!is_gathered && !graph.is_free(vertex, op::kQuantizedMatmul)) return {};
  const int32_t x = graph.input(vertex),
                weights = graph.input(vertex, is_gathered ? kGatheredWeights : 1);
  const int32_t lhs = is_gathered ? graph.input(vertex, kLhs) : kNone;
  const int32_t range = is_gathered ? before_reshape(graph, lhs) : kNone;
  const bool is_range = is_gathered && graph.dag[range].op == &op::kArange;
  const bool is_gpu = graph.dag[vertex].device == DeviceType::gpu;
  enum : uint8_t { kTakesStages = 1, kCounts = 2, kInt8 = 4, kFormat = 8 };
  const int64_t answer = graph.observe([=](const Bindings& bound) -> int64_t {
    const auto params = bound.params<op::QuantizedMatmulParams>(vertex);
    const Shape &shape = bound.shape(vertex), &packed = bound.shape(weights);
    const int64_t tokens = product(leading(shape, 1));
    const bool suits = is_gathered ? shape[shape.size() - 2] == 1
                                   : packed.size() == 2 && (is_gpu || tokens <= kCpuSiblingTokens);
    if (!suits || params.transpose == 0 || tokens == 0 || product(packed) == 0) return -1;
    return params.format * kFormat + (params.int8_activations != 0 ? kInt8 : 0) +
           (is_range && counts_matrices(bound, lhs, range, x) ? kCounts : 0) +
           (is_gathered || is_gpu || tokens <= kFewTokens ? kTakesStages : 0);
  });
  if (answer < 0) return {};
  const bool counts = (answer & kCounts) != 0;
  return Product{vertex,
                 {x, counts ? kNone : lhs, is_gathered ? graph.input(vertex, kRhs) : kNone,
                  answer / kFormat, answer & kInt8, (answer & kTakesStages) != 0},
                 counts ? std::vector{lhs, range} : std::vector<int32_t>{}};
}

bool is_in_range(const Rewriter& graph, const Product& product) {
  int32_t order = product.form.rhs;
  while (is_view(graph.dag[order].op)) order = graph.input(order);
  if (graph.dag[order].op != &op::kArgSort) return false;
  const int32_t weights = graph.input(product.vertex, kGatheredWeights);
  return graph.holds([=](const Bindings& bound) {
    return bound.shape(order)[bound.params<op::ArgSortParams>(order).axis] <=
           brazen::product(leading(bound.shape(weights), 2));
  });
}

Chain chain_to(const Rewriter& graph, int32_t top, int32_t time) {
  Chain chain{top, {}, {{top, true, true}}};
  int results = 0;
  // The latest input goes first, so that its users have had their turn.
  for (int32_t tried = top + 1; chain.members.size() < Program::kMaxInstructions;) {
    int32_t next = kNone;
    for (const Chain::Input& input : chain.inputs) {
      if (input.vertex < tried) next = std::max(next, input.vertex);
    }
    if (next == kNone) break;
    try_to_join(graph, next, time, chain, results);
    tried = next;
  }
  for (Chain::Input& input : chain.inputs) input.is_squeezed &= chain.squeeze != kNone;
  return chain;
}

bool is_sum_of_rows(const Rewriter& graph, int32_t vertex) {
  const int32_t terms = graph.input(vertex);
  return is_narrow_float(graph.dag[vertex].dtype) && is_narrow_float(graph.dag[terms].dtype) &&
         graph.holds([=](const Bindings& bound) {
           const Params& params = bound.params(vertex);
           const Shape axes = params.list_after<op::ReduceParams>();
           return params.as<op::ReduceParams>().combine == op::Combine::sum && axes.size() == 1 &&
                  axes[0] == std::ssize(bound.shape(terms)) - 2;
         });
}

int32_t post_norm_in(const Rewriter& graph, int32_t vertex) {
  const Vertex& sum = graph.dag[vertex];
  if (!graph.is_free(vertex, op::kElementwise) || sum.same_shape != 0b11 ||
      static_cast<scalar::Function>(sum.function) != scalar::Function::add) {
    return kNone;
  }
  const int32_t left = graph.input(vertex), right = graph.input(vertex, 1);
  const int32_t norm = has_one_reader(graph, right, op::kNorm) ? right : left;
  const bool is_found = has_one_reader(graph, norm, op::kNorm) &&
                        graph.holds([=, dtype = sum.dtype](const Bindings& bound) {
                          return bound.dtype(left) == dtype && bound.dtype(right) == dtype;
                        });
  return is_found ? norm : kNone;
}

Source source_of(const Rewriter& graph, const Chain::Input& input, const Product* product) {
  using enum op::FusedLinear::Operand::Kind;
  std::optional<Source> found;
  if (product != nullptr && input.has_shape) {
    found = product->form.rhs != kNone ? rows_by_expert(graph, input, *product)
                                       : low_rank_product(graph, input);
  }
  return found.value_or(Source{input, input.is_squeezed ? squeezed : broadcast, input.vertex});
}

}  // namespace brazen::linear
