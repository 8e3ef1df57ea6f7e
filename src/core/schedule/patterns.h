#pragma once

// Rewrites: parts of a Dag that one kernel computes.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/schedule/dag.h"
#include "core/schedule/task.h"

namespace brazen {

/// A Dag while it is being cut into steps, from its last vertex to its first.
class Rewriter {
 public:
  explicit Rewriter(const Dag& graph);

  /// The vertices that read one and are needed themselves, in order, once for each time they do.
  std::span<const int32_t> users(int32_t vertex) const {
    return {users_.data() + users_start_[vertex], users_.data() + users_start_[vertex + 1]};
  }
  /// Whether a vertex has yet to be computed, is needed, and is in no step so far.
  bool is_free(int32_t vertex) const { return is_free_[vertex] != 0; }
  void take(int32_t vertex) { is_free_[vertex] = 0; }

  const Dag& dag;

 private:
  std::vector<int32_t> users_, users_start_;
  std::vector<uint8_t> is_free_;
};

/// Vertices that become one step, which runs in the place of the last of them, the root.
class Group {
 public:
  /// What would become of a vertex that joined.
  enum class Role : uint8_t {
    none,      ///< It cannot join: something reads it before the root.
    internal,  ///< Only members read it, so it is never stored.
    result,    ///< It is held, or is read after the root.
  };

  Group(const Rewriter& graph, int32_t root) : members{root}, results{root}, graph_(graph) {}

  /// For a vertex whose users among the members have all joined.
  Role role_of(int32_t vertex) const;
  void add(int32_t vertex, Role role);
  bool has(int32_t vertex) const;

  SmallVector<int32_t, 8> members;  ///< As they joined, so the root is first.
  SmallVector<int32_t, 2> results;
  SmallVector<Step::Operand, 4>
      operands;  ///< In the kernel's order. The schedule counts their uses.
  std::optional<Program> program;

 private:
  const Rewriter& graph_;
};

/// A row of the table of rewrites. A back end opts in by having a kernel for `op`.
struct Pattern {
  const Op& op;
  /// Gives false, and leaves the group as it is, if its root does not match. Otherwise it adds the
  /// other members, and fills in the operands.
  bool (*match)(const Rewriter& graph, Group& group);
};

/// In the order in which they are tried.
std::span<const Pattern> patterns();

bool match_elementwise(const Rewriter& graph, Group& group);

}  // namespace brazen
