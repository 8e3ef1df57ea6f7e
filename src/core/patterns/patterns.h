#pragma once

// Rewrites: parts of a Dag that one kernel computes.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/schedule/bindings.h"
#include "core/schedule/task.h"

namespace brazen {

class Group;

/// Something that a pattern asked about parameters, shapes or scalars. A schedule serves only the
/// graphs that give the same answers.
struct Guard {
  std::function<int64_t(const Bindings&)> question;
  int64_t answer;
};

/// A Dag while it is being cut into steps, from its last vertex to its first.
class Rewriter {
 public:
  /// What patterns observe is added to `guards`.
  Rewriter(const Dag& graph, const Bindings& bound, std::vector<Guard>& guards);

  /// The vertices that read one and are needed themselves, in order, once for each time they do.
  std::span<const int32_t> users(int32_t vertex) const {
    return {users_.data() + users_start_[vertex], users_.data() + users_start_[vertex + 1]};
  }
  /// Whether a vertex has yet to be computed, is needed, and is in no step so far.
  bool is_free(int32_t vertex) const { return is_free_[vertex] != 0; }
  /// Whether a vertex is free, and is that op's.
  bool is_free(int32_t vertex, const Op& op) const {
    return is_free(vertex) && dag[vertex].op == &op;
  }
  int32_t input(int32_t vertex, size_t index = 0) const { return dag.inputs(vertex)[index]; }

  /// The only way for a pattern to look at what the Dag leaves out. The question is asked again of
  /// every later graph, so it must capture by value and be quick. Each new answer makes a new
  /// schedule, so it must not give a length that changes from token to token.
  int64_t observe(std::function<int64_t(const Bindings&)> question) const;
  bool holds(std::function<int64_t(const Bindings&)> test) const {
    return observe(std::move(test)) != 0;
  }

  /// Whether a finished group can be a step of that op: it is whole, there is a time at which it
  /// can run, and its device supports it. The schedule checks this, so a pattern calls it only to
  /// choose between groups.
  bool accepts(const Op& op, const Group& group) const;
  /// When a vertex is computed. That is its own number, unless its step says otherwise.
  double time_of(int32_t vertex) const { return times_[vertex]; }
  /// Takes a group's members, and gives their time.
  double take(const Group& group);

  const Dag& dag;

 private:
  std::optional<double> time_for(const Group& group) const;

  const Bindings& bound_;
  std::vector<Guard>& guards_;
  std::vector<int32_t> users_, users_start_;
  std::vector<uint8_t> is_free_;
  std::vector<double> times_;
};

/// Vertices that become one step. It runs in the place of the last of them, the root, or earlier if
/// something reads one of its results before that.
class Group {
 public:
  /// What would become of a vertex that joined, if the step is to stay in the root's place.
  enum class Role : uint8_t {
    none,      ///< It cannot join: something reads it before the root.
    internal,  ///< Only members read it, so it is never stored.
    result,    ///< It is held, or is read after the root.
  };

  Group(const Rewriter& graph, int32_t root) : members{root}, results{root}, graph_(&graph) {}

  int32_t root() const { return members[0]; }
  /// For a vertex whose users among the members have all joined.
  Role role_of(int32_t vertex) const;
  /// Adds a member, unless it is one already. The step's outputs are its results, in this order.
  void add(int32_t vertex, Role role = Role::internal);
  bool has(int32_t vertex) const;
  /// Whether a member is held, or is read by what is no member. Then it must be a result.
  bool escapes(int32_t member) const;
  /// The number of the task's input that a vertex is. It becomes the next one if it is none yet.
  int operand(int32_t vertex);

  /// The step, with no references counted.
  Step step(const Op& op) const;

  SmallVector<int32_t, 8> members;  ///< As they joined, so the root is first.
  SmallVector<int32_t, 2> results;
  /// All that the members read beside each other, each once, in the kernel's order.
  SmallVector<Step::Operand, 4> operands;
  std::optional<Program> program;
  std::shared_ptr<const Payload> plan;  ///< See `Task::plan`.

 private:
  const Rewriter* graph_;
};

/// A row of the table of rewrites. A back end opts in by having a kernel for `op`.
struct Pattern {
  const Op& op;
  /// Is given a group of only its root. Gives false if that does not match. Otherwise it adds the
  /// other members, and fills in the operands.
  bool (*match)(const Rewriter& graph, Group& group);
};

/// In the order in which they are tried.
std::span<const Pattern> patterns();

/// False if BRAZEN_REWRITES is 0. Then each op is a step of its own.
bool rewrites_are_on();

/// Lets a back end leave alone the matches that its kernel would not do well. `supports` is a
/// guard: it may depend on nothing but its arguments and the device's limits.
struct RegisterSupport {
  using Supports = bool (*)(const Step& step, const Bindings& bound);
  RegisterSupport(const Op& op, DeviceType device, Supports supports) noexcept;
};

bool match_elementwise(const Rewriter& graph, Group& group);

}  // namespace brazen
