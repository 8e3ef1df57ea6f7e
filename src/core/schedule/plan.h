#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/graph/node.h"
#include "core/graph/walk.h"
#include "core/runtime/backend.h"

namespace brazen {

/// The kernel calls that evaluate some arrays, in order. It points into the graph without owning
/// it, so it is stale once anything else has been evaluated. Its lists keep their capacity between
/// uses.
class Plan {
 public:
  struct Step {
    Node* node;
    int32_t first_operand;
    int32_t operand_count;
    int32_t program;  ///< -1 unless the node is elementwise.
    /// Whether the result outlasts the plan, or a write to the array that it is a slice of. Then it
    /// must not hold much more memory than it needs.
    bool lasts = false;
    /// What other lasting slices of the same array need of that memory.
    int64_t sibling_bytes = 0;
  };

  void make(std::span<const array> outputs);

  /// Whether any step is a collective.
  bool communicates() const { return !collectives_.empty(); }
  std::span<const Step> steps() const { return steps_; }
  std::span<const Task::Operand> operands(const Step& step) const {
    return std::span(operands_).subspan(step.first_operand, step.operand_count);
  }
  const Program* program(const Step& step) const {
    return step.program < 0 ? nullptr : &programs_[step.program];
  }
  /// A step's functions, inputs and outputs, for the timeline.
  std::string describe(const Step& step) const;

 private:
  static constexpr int32_t kNone = -1;
  static constexpr int32_t kSeveral = -2;

  /// A node that has yet to be evaluated. Elementwise ones form groups, named by their last node.
  struct Entry {
    Node* node;
    int32_t uses = 0;            ///< By other entries.
    int32_t user_group = kNone;  ///< The group of those users, or kSeveral.
    int32_t group = kNone;
    int32_t next_member = kNone;  ///< A group's members are linked in order, from `first_member`.
    int32_t first_member = kNone;
    int32_t instructions = 0, inputs = 0, large_inputs = 0;  ///< Of the group that it names.
    int32_t slot = kNone;  ///< Its instruction in the group, or, for the group's name, its step.
    int32_t last_reader = kNone;  ///< The last step that needs its memory, through views too.
  };

  /// Null for a node that is evaluated already.
  Entry* entry_of(const Node* node) {
    return node->marks.visit == visit_ ? &entries_[node->marks.index] : nullptr;
  }

  /// Whether anything outside the plan refers to the node.
  static bool is_held(const Entry& entry) {
    return entry.node->references.load(std::memory_order_acquire) != entry.uses;
  }

  void restart();
  void collect(Node* root);
  void order_collectives();
  void form_groups();
  bool try_to_join(Entry& entry, int32_t large_inputs);
  void emit_steps();
  void emit_program(const Entry& last);
  void hoist_shrinking_steps();
  void mark_lasting_steps();
  void mark_slices_that_meet_writes();
  const Node* source_of(const Node* node);

  uint64_t visit_ = 0;
  Walker walker_;
  std::vector<Entry> entries_;
  std::vector<Node*> collectives_;  ///< In the order of `entries_`.
  std::vector<Step> steps_;
  std::vector<Task::Operand> operands_;
  std::vector<Program> programs_;
};

}  // namespace brazen
