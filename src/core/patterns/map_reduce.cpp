// The patterns for reductions and the work around them. Each op's result is rounded as if it had
// been stored, so only the order of sums can differ from that of the unfused steps.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "core/ops/graph.h"
#include "core/ops/indexing.h"
#include "core/ops/reduce.h"
#include "core/ops/shape.h"
#include "core/ops/sort.h"
#include "core/patterns/limits.h"
#include "core/patterns/map_reduce.h"
#include "core/scalar/function.h"

namespace brazen {
namespace {

using Kind = RowProgram::Kind;
using Extent = RowProgram::Extent;
using Layout = RowProgram::Layout;
using Role = Group::Role;
using Vertices = SmallVector<int32_t, Program::kMaxInputs>;

constexpr int32_t kNone = -1;

/// What the members read, and are not.
Vertices inputs_of(const Dag& dag, const Group& group) {
  Vertices inputs;
  for (const int32_t member : group.members) {
    for (const int32_t input : dag.inputs(member)) {
      if (!group.has(input) && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
  }
  return inputs;
}

/// Offers a group's inputs to `join(larger, vertex)`, which adds to a copy of the group, or gives
/// false. The latest goes first, so that its users have had their turn.
void grow(const Rewriter& graph, Group& group, auto join) {
  const Dag& dag = graph.dag;
  for (int32_t tried = group.root(); tried != kNone;) {
    const int32_t before = std::exchange(tried, kNone);
    for (const int32_t input : inputs_of(dag, group)) {
      if (input < before) tried = std::max(tried, input);
    }
    if (tried == kNone || group.role_of(tried) == Role::none ||
        dag[tried].device != dag[group.root()].device) {
      continue;
    }
    Group larger = group;
    if (join(larger, tried) && larger.members.size() <= Program::kMaxInstructions &&
        larger.results.size() <= Program::kMaxOutputs &&
        fits_a_kernel(dag, inputs_of(dag, larger))) {
      group = std::move(larger);
    }
  }
}

Vertices in_order(const Group& group) {
  Vertices members(group.members.begin(), group.members.end());
  std::ranges::sort(members);
  return members;
}

/// The functions of complex numbers need a library that takes a GPU's compiler long to read.
bool is_real_elementwise(const Vertex& vertex) {
  return vertex.op == &op::kElementwise && vertex.dtype != complex64;
}

bool is_narrow_float(Dtype dtype) { return dtype == float32 || is_half(dtype); }

/// The kind of instruction that a vertex would be, going by its op.
std::optional<Kind> kind_of(const Vertex& vertex) {
  if (is_real_elementwise(vertex)) return Kind::elementwise;
  if (vertex.op == &op::kStopGradient && vertex.dtype != complex64) return Kind::elementwise;
  if (!is_narrow_float(vertex.dtype)) return std::nullopt;
  if (vertex.op == &op::kReduce) return Kind::reduce;
  if (vertex.op == &op::kLogSumExp) return Kind::logsumexp;
  if (vertex.op == &op::kSoftmax) return Kind::softmax;
  if (vertex.op == &op::kGather) return Kind::take;
  return std::nullopt;
}

/// The vertices whose shapes are those of whole rows and of the chosen.
struct Frame {
  /// How a value lies in the frame, if it has the frame's rows.
  std::optional<Layout> layout_of(const Bindings& bound, int32_t vertex) const {
    const Shape &rows = bound.shape(whole), &shape = bound.shape(vertex);
    const bool lacks_axis = shape.size() + 1 == rows.size();
    if ((!lacks_axis && shape.size() != rows.size()) ||
        !std::equal(rows.begin(), rows.end() - 1, shape.begin())) {
      return std::nullopt;
    }
    // A scalar broadcasts in the same way with or without the axis.
    return lacks_axis ? Layout{Extent::one, !shape.empty()} : extent_of(bound, vertex);
  }
  /// For a value that has the last axis, or is a scalar.
  std::optional<Layout> extent_of(const Bindings& bound, int32_t vertex) const {
    const Shape& shape = bound.shape(vertex);
    if (shape.empty() || shape.back() == 1) return Layout{Extent::one};
    if (shape.back() == bound.shape(whole).back()) return Layout{Extent::whole};
    if (slice != kNone && shape.back() == bound.shape(slice).back()) return Layout{Extent::chosen};
    return std::nullopt;
  }

  int32_t whole = kNone;
  int32_t slice = kNone;  ///< Of an op::kArgSort, which is then `whole`.
};

/// The slice of an op::kArgSort that a Gather's indices are, if they can join it.
int32_t slice_behind(const Rewriter& graph, int32_t gather) {
  if (graph.dag.inputs(gather).size() != 2) return kNone;
  int32_t indices = graph.input(gather, 1);
  if (graph.is_free(indices, op::kStopGradient)) indices = graph.input(indices);
  if (!graph.is_free(indices, op::kSlice)) return kNone;
  const int32_t order = graph.input(indices);
  const bool is_private = graph.is_free(order, op::kArgSort) && !graph.dag[order].is_held &&
                          graph.users(order).size() == 1;
  return is_private ? indices : kNone;
}

enum End : uint8_t { kNeither, kLowest, kHighest };

/// The end of each row's order that a frame's slice takes.
End end_of(const Bindings& bound, Frame frame, int32_t keys) {
  const Shape &whole = bound.shape(frame.whole), &taken = bound.shape(frame.slice);
  const auto& steps = bound.params(frame.slice).words;  // The first index and the step, by axis.
  const int64_t last = std::ssize(whole) - 1, first = steps[2 * last];
  bool fits = bound.params<op::ArgSortParams>(frame.whole).axis == last &&
              is_narrow_float(bound.dtype(keys)) && whole[last] <= RowProgram::kMaxChoices &&
              taken[last] > 0 && taken[last] < whole[last] && taken[last] <= RowProgram::kMaxChosen;
  for (int64_t axis = 0; axis <= last; ++axis) {
    fits = fits && (steps[2 * axis + 1] == 1 || taken[axis] == 1) &&
           (axis == last || taken[axis] == whole[axis]);
  }
  if (!fits) return kNeither;
  return first == 0 ? kLowest : first + taken[last] == whole[last] ? kHighest : kNeither;
}

/// Whether an op that is not elementwise works along the last axis of floats, and of that alone.
bool works_on_rows(const Bindings& bound, Kind kind, int32_t vertex, int32_t input) {
  const int64_t last = std::ssize(bound.shape(input)) - 1;
  if (kind == Kind::reduce) {
    return is_narrow_float(bound.dtype(input)) &&
           bound.params(vertex).list_after<op::ReduceParams>() == Shape{last};
  }
  if (kind != Kind::take) return true;
  Shape sources(last + 1, op::kIndexed);
  std::iota(sources.begin(), sources.end() - 1, 0);
  return bound.params(vertex).list_after<op::IndexingParams>() == sources;
}

/// Makes a RowProgram in one frame.
class RowMatcher {
 public:
  RowMatcher(const Rewriter& graph, Frame frame) : graph_(graph), dag_(graph.dag), frame_(frame) {}

  bool match(Group& group) {
    const auto has_rows = [whole = frame_.whole](const Bindings& bound) {
      const Shape& shape = bound.shape(whole);
      return !shape.empty() && shape.size() <= RowProgram::kMaxAxes && shape.back() > 1;
    };
    if (!graph_.holds(has_rows)) return false;
    if (frame_.slice != kNone) {
      end_ = static_cast<End>(
          graph_.observe([frame = frame_, keys = graph_.input(frame_.whole)](
                             const Bindings& bound) { return end_of(bound, frame, keys); }));
      if (end_ == kNeither) return false;
    }
    if (!join(group, group.root())) return false;
    grow(graph_, group, [this](Group& larger, int32_t vertex) { return join(larger, vertex); });
    return (frame_.slice == kNone || group.has(frame_.slice)) && write_program(group);
  }

 private:
  /// Asks `question(frame, bindings)` for a layout.
  std::optional<Layout> observe(auto question) const {
    const int64_t code = graph_.observe([question, frame = frame_](const Bindings& bound) {
      const std::optional<Layout> layout = question(frame, bound);
      return layout ? 2 * static_cast<int>(layout->extent) + int{layout->lacks_axis} : kNone;
    });
    if (code == kNone) return std::nullopt;
    return Layout{static_cast<Extent>(code / 2), code % 2 != 0};
  }

  /// Whether a member reads its inputs as having no last axis.
  bool reads_without_axis(int32_t member) const {
    const auto found = layouts_.find(member);
    return found != layouts_.end() && found->second.lacks_axis &&
           kind_of(dag_[member]) == Kind::elementwise;
  }

  /// Whether all the members that read a value do so with, or without, a last axis.
  bool is_read_as(const Group& group, int32_t vertex, bool lacks_axis) const {
    return std::ranges::all_of(graph_.users(vertex), [&](int32_t user) {
      return !group.has(user) || reads_without_axis(user) == lacks_axis;
    });
  }

  bool join(Group& group, int32_t vertex) {
    const std::optional<Kind> kind = kind_of(dag_[vertex]);
    if (!kind) return false;
    const bool is_take = kind == Kind::take, chooses = frame_.slice != kNone;
    if (is_take && (!chooses || slice_behind(graph_, vertex) != frame_.slice)) return false;
    // A sum in another order could change what is chosen.
    if ((kind == Kind::reduce || kind == Kind::logsumexp) && chooses && vertex < frame_.whole) {
      return false;
    }
    const std::optional<Layout> layout =
        observe([=, input = graph_.input(vertex)](Frame frame, const Bindings& bound) {
          if (kind != Kind::elementwise) {
            const std::optional<Layout> rows = frame.layout_of(bound, input);
            const bool fits = rows && rows->extent != Extent::one &&
                              (!is_take || rows->extent == Extent::whole) &&
                              works_on_rows(bound, *kind, vertex, input);
            if (!fits) return std::optional<Layout>();
          }
          return frame.layout_of(bound, vertex);
        });
    if (!layout || !is_read_as(group, vertex, layout->lacks_axis)) return false;
    layouts_[vertex] = *layout;
    group.add(vertex, vertex == group.root() ? Role::result : group.role_of(vertex));
    // The experts' products read the indices before the weights are done, so the step moves up.
    for (int32_t link = is_take ? graph_.input(vertex, 1) : kNone; link != kNone;
         link = link == frame_.whole ? kNone : graph_.input(link)) {
      layouts_[link] = *layout;
      group.add(link, group.escapes(link) ? Role::result : Role::internal);
    }
    return true;
  }

  std::optional<Layout> operand_layout(const Group& group, int32_t vertex) const {
    if (dag_[vertex].op == nullptr && dag_[vertex].size_class == 1) return Layout{Extent::one};
    if (is_read_as(group, vertex, true)) return Layout{Extent::one, true};
    if (!is_read_as(group, vertex, false)) return std::nullopt;
    return observe(
        [=](Frame frame, const Bindings& bound) { return frame.extent_of(bound, vertex); });
  }

  RowProgram::Instruction instruction_for(int32_t member) const {
    const Vertex& vertex = dag_[member];
    RowProgram::Instruction own{{vertex.function, vertex.dtype, 0, {}},
                                kind_of(vertex).value_or(Kind::top),
                                layouts_.at(member)};
    if (vertex.op == &op::kStopGradient) own.function = static_cast<int>(scalar::Function::astype);
    if (own.kind == Kind::reduce) {
      own.function = graph_.observe([member](const Bindings& bound) {
        return static_cast<int64_t>(bound.params<op::ReduceParams>(member).combine);
      });
    }
    return own;
  }

  bool write_program(Group& group) const {
    const auto program = std::make_shared<RowProgram>();
    program->whole = frame_.whole;
    program->slice = frame_.slice;
    program->takes_highest = end_ == kHighest;
    std::unordered_map<int32_t, int> numbers;
    for (const int32_t input : inputs_of(dag_, group)) {
      const std::optional<Layout> layout = operand_layout(group, input);
      if (!layout) return false;
      numbers[input] = group.operand(input);
      program->inputs.push_back(*layout);
    }
    for (const int32_t member : in_order(group)) {
      const Op* op = dag_[member].op;
      // The slice does the work of its op::kArgSort.
      if (op == &op::kArgSort ||
          (op == &op::kStopGradient && std::ranges::count(group.results, member) == 0)) {
        numbers[member] = numbers.at(graph_.input(member));
        continue;
      }
      RowProgram::Instruction own = instruction_for(member);
      for (const int32_t input : dag_.inputs(member)) own.operands[own.arity++] = numbers.at(input);
      numbers[member] = static_cast<int>(program->inputs.size() + program->code.size());
      program->code.push_back(own);
    }
    for (const int32_t result : group.results) program->outputs.push_back(numbers.at(result));
    group.plan = program;
    const auto maps =
        std::ranges::count(program->code, Kind::elementwise, &RowProgram::Instruction::kind);
    return program->code.size() > 1 && maps < std::ssize(program->code);
  }

  const Rewriter& graph_;
  const Dag& dag_;
  Frame frame_;
  End end_ = kNeither;
  std::unordered_map<int32_t, Layout> layouts_;  ///< Of all that have been members.
};

/// Whether a value has enough elements for its device. Most that are refused end here, with no
/// guard.
bool is_large(const Vertex& vertex, int64_t fewest) {
  return vertex.size_class >= std::bit_width(static_cast<uint64_t>(fewest));
}

/// The frames that the ops alone make worth a guard: the latest choice's, and the latest rows'.
std::array<Frame, 2> frames_for(const Rewriter& graph, int32_t root) {
  const Dag& dag = graph.dag;
  const FewestElements fewest = fewest_elements(dag[root].device);
  Frame choosing, plain;
  bool has_large = false;
  Group reach(graph, root);
  std::priority_queue<int32_t> waiting;
  for (waiting.push(root); !waiting.empty() && reach.members.size() < Program::kMaxInstructions;) {
    const int32_t vertex = waiting.top();
    while (!waiting.empty() && waiting.top() == vertex) waiting.pop();
    const std::optional<Kind> kind = kind_of(dag[vertex]);
    if (!kind || (vertex != root && reach.role_of(vertex) == Role::none)) continue;
    if (kind == Kind::take) {
      const int32_t slice = slice_behind(graph, vertex);
      if (slice != kNone && choosing.whole == kNone &&
          is_large(dag[graph.input(slice)], fewest.choices)) {
        choosing = {graph.input(slice), slice};
      }
      continue;
    }
    if (kind != Kind::elementwise && plain.whole == kNone) plain = {graph.input(vertex)};
    has_large = has_large || is_large(dag[vertex], fewest.in_rows);
    reach.add(vertex);
    for (const int32_t input : dag.inputs(vertex)) waiting.push(input);
  }
  return {choosing, has_large && reach.members.size() > 1 ? plain : Frame{}};
}

}  // namespace

bool match_row_program(const Rewriter& graph, Group& group) {
  const Dag& dag = graph.dag;
  const int32_t root = group.root();
  if (!kind_of(dag[root]) || is_view(dag[root].op)) return false;
  for (const Frame frame : frames_for(graph, root)) {
    group = Group(graph, root);
    if (frame.whole != kNone && RowMatcher(graph, frame).match(group) &&
        (frame.slice == kNone || graph.accepts(op::kRowProgram, group))) {
      return true;
    }
  }
  return false;
}

bool match_map_reduce(const Rewriter& graph, Group& group) {
  const Dag& dag = graph.dag;
  if (dag[group.root()].op != &op::kReduce) return false;
  const auto plan = std::make_shared<MapReduce>();
  plan->mapped = graph.input(group.root());
  if (!is_large(dag[plan->mapped], fewest_elements(dag[group.root()].device).mapped)) return false;
  grow(graph, group, [&](Group& larger, int32_t vertex) {
    // A value that the group broadcasts would be computed many times over.
    const bool joins = is_real_elementwise(dag[vertex]) &&
                       larger.role_of(vertex) == Role::internal &&
                       dag[vertex].size_class == dag[plan->mapped].size_class;
    larger.add(vertex);
    return joins;
  });
  if (group.members.size() == 1) return false;
  Vertices values = inputs_of(dag, group);
  for (const int32_t input : values) group.operand(input);
  Program& program = group.program.emplace();
  for (const int32_t member : in_order(group)) {
    if (member == group.root()) continue;
    Program::Instruction own{dag[member].function, dag[member].dtype, 0, {}};
    for (const int32_t input : dag.inputs(member)) {
      own.operands[own.arity++] =
          static_cast<int>(std::ranges::find(values, input) - values.begin());
    }
    values.push_back(member);
    program.code.push_back(own);
  }
  group.plan = plan;
  return true;
}

}  // namespace brazen
