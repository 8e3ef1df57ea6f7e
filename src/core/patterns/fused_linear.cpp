// The "fused linear" and "experts" patterns.

#include <algorithm>

#include "core/ops/fast.h"
#include "core/ops/graph.h"
#include "core/ops/quantized.h"
#include "core/ops/reduce.h"
#include "core/patterns/linear_parts.h"

namespace brazen {
namespace linear {
namespace {

using op::FusedLinear;

/// A stage: a chain, which reads one product, a pair or a sum, and its other inputs.
struct Branch {
  Chain chain;
  std::vector<Product> products;
  std::vector<Source> sources;
};

struct Match {
  const Product& first() const { return branches[0].products[0]; }

  std::vector<Branch> branches;
  int32_t norm = kNone, post_norm = kNone, sum = kNone;
  std::optional<Branch> after_sum;
  bool is_in_range = false;
};

/// The inputs that a chain's products or sum could be, from the latest to the first.
std::vector<int32_t> candidates(const Chain& chain) {
  std::vector<int32_t> found;
  for (const Chain::Input& input : chain.inputs) {
    if (input.has_shape && !input.is_squeezed) found.push_back(input.vertex);
  }
  std::ranges::sort(found, std::greater{});
  return found;
}

void find_sources(const Rewriter& graph, Branch& branch, int32_t sum = kNone) {
  for (const Chain::Input& input : branch.chain.inputs) {
    if (input.vertex == sum ||
        std::ranges::count(branch.products, input.vertex, &Product::vertex) > 0)
      continue;
    branch.sources.push_back(
        source_of(graph, input, sum == kNone ? branch.products.data() : nullptr));
  }
}

/// The chain with its latest product, and one more that is like it. Its sources are left out.
std::optional<Branch> branch_of(const Rewriter& graph, const Chain& chain) {
  Branch branch{chain};
  for (const int32_t vertex : candidates(chain)) {
    if (branch.products.size() == 2) break;
    if (!branch.products.empty() &&
        (graph.dag[vertex].op != graph.dag[branch.products[0].vertex].op ||
         graph.input(vertex) != branch.products[0].form.x)) {
      continue;
    }
    const std::optional<Product> product = product_at(graph, vertex);
    if (!product || (!chain.members.empty() && !product->form.takes_stages) ||
        (chain.squeeze != kNone && product->form.rhs == kNone)) {
      continue;
    }
    if (branch.products.empty() || product->form == branch.products[0].form)
      branch.products.insert(branch.products.begin(), *product);
  }
  return branch.products.empty() ? std::nullopt : std::optional(std::move(branch));
}

/// A chain that reads the sum over experts of another.
std::optional<Match> experts_of(const Rewriter& graph, const Chain& chain) {
  for (const int32_t sum : candidates(chain)) {
    if (chain.squeeze != kNone || !graph.is_free(sum, op::kReduce)) continue;
    std::optional<Branch> terms = branch_of(graph, chain_to(graph, graph.input(sum), chain.top));
    if (!terms || terms->products.size() > 1 || terms->products[0].form.rhs == kNone ||
        !is_sum_of_rows(graph, sum)) {
      continue;
    }
    Branch after{chain};
    find_sources(graph, after, sum);
    return Match{.branches = {*std::move(terms)}, .sum = sum, .after_sum = std::move(after)};
  }
  return {};
}

/// The branch of a product that is like `first`, with the elementwise ops that only it leads to.
std::optional<Branch> sibling_at(const Rewriter& graph, int32_t vertex, const Product& first) {
  int32_t top = vertex;
  while (first.form.takes_stages && !graph.users(top).empty()) {
    const int32_t user = graph.users(top)[0];
    if (!graph.is_free(user, op::kElementwise)) break;
    const auto inputs = graph.dag.inputs(user);
    if ((graph.dag[user].same_shape >> (std::ranges::find(inputs, top) - inputs.begin()) & 1) == 0)
      break;
    top = user;
  }
  std::optional<Branch> branch = branch_of(graph, chain_to(graph, top, top));
  if (!branch || branch->products.size() > 1 || branch->products[0].vertex != vertex ||
      branch->products[0].form != first.form) {
    return {};
  }
  find_sources(graph, *branch);
  return branch;
}

/// Turns a match into a group and its plan.
class Builder {
 public:
  Builder(const Rewriter& graph, int32_t root) : graph_(graph), group_(graph, root) {}

  /// Gives nothing if the match cannot be one step.
  std::optional<Group> build(const Match& match);

 private:
  bool add_members(const Branch& branch);
  void add_spare(const std::vector<int32_t>& vertices);
  FusedLinear::Stage stage_of(const Branch& branch, std::vector<int32_t> values);
  FusedLinear::Norm norm_of(int32_t vertex, int32_t result);
  /// The output that a member is, or kNone.
  int output_of(int32_t member);
  /// The kernel cannot read what it computes itself.
  int operand(int32_t vertex) {
    is_sound_ &= !group_.has(vertex);
    return group_.operand(vertex);
  }

  const Rewriter& graph_;
  Group group_;
  int stage_operands_ = 0;
  bool is_sound_ = true;
  std::vector<int32_t> claimed_;  ///< By the stages, which cannot share a member.
};

bool Builder::add_members(const Branch& branch) {
  std::vector<int32_t> own = branch.chain.members;
  for (const Product& product : branch.products) own.push_back(product.vertex);
  for (const int32_t vertex : own) {
    if (std::ranges::count(claimed_, vertex) > 0) return false;
    claimed_.push_back(vertex);
    group_.add(vertex);
  }
  return true;
}

/// Those that something else reads stay where they are.
void Builder::add_spare(const std::vector<int32_t>& vertices) {
  for (const int32_t vertex : vertices) {
    const bool is_here = graph_.dag[vertex].device == graph_.dag[group_.root()].device;
    if (graph_.is_free(vertex) && is_here && !group_.escapes(vertex)) group_.add(vertex);
  }
}

int Builder::output_of(int32_t member) {
  if (group_.escapes(member)) group_.add(member, Group::Role::result);
  const auto* found = std::ranges::find(group_.results, member);
  return found != group_.results.end() ? static_cast<int>(found - group_.results.begin()) : kNone;
}

FusedLinear::Norm Builder::norm_of(int32_t vertex, int32_t result) {
  FusedLinear::Norm norm{vertex, {}, output_of(result)};
  for (const int32_t row : graph_.dag.inputs(vertex).subspan(1)) norm.rows.push_back(operand(row));
  return norm;
}

/// `values` has the products or the sum.
FusedLinear::Stage Builder::stage_of(const Branch& branch, std::vector<int32_t> values) {
  const Dag& dag = graph_.dag;
  const Chain& chain = branch.chain;
  const size_t first_source = values.size();
  FusedLinear::Stage stage;
  const auto store = [&](size_t value) {
    if (const int output = output_of(values[value]); output != kNone)
      stage.stores.push_back({output, static_cast<int>(value)});
  };
  for (size_t i = 0; i < first_source; ++i) store(i);
  for (const Source& source : branch.sources) {
    // A vertex may be read both before and after a squeeze, and be broadcast in two ways.
    is_sound_ &= std::ranges::count(values, source.input.vertex) == 0;
    values.push_back(source.input.vertex);
    stage.operands.push_back({source.kind, operand(source.first),
                              source.second != kNone ? operand(source.second) : kNone,
                              dag[source.input.vertex].dtype});
    stage_operands_ += source.second != kNone ? 2 : 1;
  }
  for (auto member = chain.members.rbegin(); member != chain.members.rend(); ++member) {
    if (*member == chain.squeeze) continue;
    Program::Instruction instruction{dag[*member].function, dag[*member].dtype, 0, {}};
    for (const int32_t input : dag.inputs(*member)) {
      const auto value =
          std::ranges::find(values, input == chain.squeeze ? graph_.input(input) : input);
      instruction.operands[instruction.arity++] = static_cast<int>(value - values.begin());
    }
    stage.program.code.push_back(instruction);
    values.push_back(*member);
    store(values.size() - 1);
  }
  return stage;
}

std::optional<Group> Builder::build(const Match& match) {
  if (match.after_sum && !add_members(*match.after_sum)) return {};
  for (const Branch& branch : match.branches) {
    if (!add_members(branch)) return {};
  }
  const int32_t residual_sum = match.post_norm != kNone ? graph_.input(match.norm) : kNone;
  for (const int32_t vertex : {match.sum, match.norm, residual_sum, match.post_norm}) {
    if (vertex != kNone) group_.add(vertex);
  }
  for (const Branch& branch : match.branches) {
    for (const Product& product : branch.products) add_spare(product.spare);
    for (const Source& source : branch.sources) add_spare(source.spare);
  }

  auto plan = std::make_shared<FusedLinear>();
  const auto optional_operand = [&](int32_t vertex) {
    return vertex != kNone ? operand(vertex) : kNone;
  };
  const Product::Form& form = match.first().form;
  plan->product = match.first().vertex;
  const int32_t first_norm = match.post_norm != kNone ? match.post_norm : match.norm;
  plan->x = operand(first_norm != kNone ? graph_.input(first_norm) : form.x);
  plan->lhs = optional_operand(form.lhs);
  plan->rhs = optional_operand(form.rhs);
  plan->is_in_range = match.is_in_range;
  if (match.norm != kNone) plan->norm = norm_of(match.norm, match.norm);
  if (match.post_norm != kNone) {
    plan->post_norm = norm_of(match.post_norm, residual_sum);
    plan->residual =
        operand(graph_.input(residual_sum, graph_.input(residual_sum) == match.post_norm ? 1 : 0));
  }
  for (const Branch& branch : match.branches) {
    std::vector<int32_t> products;
    for (const Product& product : branch.products) {
      products.push_back(product.vertex);
      std::vector<int>& arrays = plan->weights.emplace_back();
      for (const int32_t array :
           graph_.dag.inputs(product.vertex).subspan(form.rhs != kNone ? 3 : 1))
        arrays.push_back(operand(array));
    }
    plan->stages.push_back(stage_of(branch, products));
  }
  if (match.after_sum) {
    plan->after_sum = stage_of(*match.after_sum, {match.sum});
    plan->sum_dtype = graph_.dag[match.sum].dtype;
  }
  // A step also lists what its members read and its kernel does not.
  for (const int32_t member : group_.members) {
    for (const int32_t input : graph_.dag.inputs(member)) {
      if (!group_.has(input)) group_.operand(input);
    }
  }
  group_.plan = std::move(plan);
  if (!is_sound_ || stage_operands_ > FusedLinear::kMaxOperands ||
      group_.results.size() > FusedLinear::kMaxOutputs ||
      !graph_.accepts(op::kFusedLinear, group_)) {
    return {};
  }
  return std::move(group_);
}

std::optional<Match> match_at(const Rewriter& graph, int32_t root) {
  const Chain chain = chain_to(graph, root, root);
  std::optional<Match> match = experts_of(graph, chain);
  if (!match) {
    std::optional<Branch> branch = branch_of(graph, chain);
    if (!branch) return {};
    match = Match{.branches = {*std::move(branch)}};
  }
  find_sources(graph, match->branches[0]);
  match->is_in_range = match->first().form.rhs != kNone && is_in_range(graph, match->first());
  return match;
}

}  // namespace
}  // namespace linear

bool match_fused_linear(const Rewriter& graph, Group& group) {
  using namespace linear;
  const int32_t root = group.root();
  const Op* op = graph.dag[root].op;
  if (op != &op::kElementwise && op != &op::kQuantizedMatmul && op != &op::kGatherQMM &&
      op != &op::kReduce) {
    return false;
  }
  std::optional<Match> match = match_at(graph, root);
  // Each part that may be added is kept if the whole can still be one step.
  const auto is_kept = [&](const Match& larger) {
    std::optional<Group> built = Builder(graph, root).build(larger);
    if (built) group = *built;
    return built.has_value();
  };
  if (!match || !is_kept(*match)) return false;

  const Product first = match->first();
  const bool takes_siblings = !match->after_sum && match->branches[0].products.size() == 1;
  for (const int32_t user : graph.users(first.form.x)) {
    if (!takes_siblings || match->branches.size() == FusedLinear::kMaxProducts) break;
    if (group.has(user) || !graph.is_free(user, *graph.dag[first.vertex].op)) continue;
    std::optional<Branch> sibling = sibling_at(graph, user, first);
    if (!sibling) continue;
    match->branches.push_back(*std::move(sibling));
    if (!is_kept(*match)) match->branches.pop_back();
  }
  if (first.form.rhs == kNone && first.form.takes_stages &&
      graph.is_free(first.form.x, op::kNorm)) {
    match->norm = first.form.x;
    if (is_kept(*match)) match->post_norm = post_norm_in(graph, graph.input(match->norm));
    if (match->post_norm != kNone) is_kept(*match);
  }
  return group.members.size() > 1 || match->is_in_range;
}

}  // namespace brazen
