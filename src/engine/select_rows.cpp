// A model gives logits for every token, but a prompt needs only those of its last. So the choice of
// rows moves up through the output layer, and through the last layer's MLP if it can.

#include "engine/select_rows.h"

#include <unordered_map>
#include <unordered_set>

#include "brazen/indexing.h"
#include "core/graph/walk.h"
#include "core/ops/fast.h"
#include "core/ops/graph.h"
#include "core/ops/matmul.h"
#include "core/ops/quantized.h"

namespace brazen::engine {
namespace {

class Selection {
 public:
  Selection(const array& logits, const array& rows, int axis)
      : rows_(rows), axis_(axis), tokens_(logits.shape(axis)) {}

  /// Marks a value as computed for all rows, and so all that it needs. The inputs of a constant are
  /// not looked at, since the step before may be computing it at this moment.
  void keep_whole(Node* root) {
    Walker().walk(
        root, [&](Node* node) { return whole_.insert(node).second && node->symbolic; },
        [](Node*) {});
  }

  /// Marks the values that the choice cannot pass.
  void find_limits(const array& value) {
    std::unordered_set<Node*> seen;
    Walker().walk(
        value.node(),
        [&](Node* node) {
          if (!treats_rows_apart(*node)) keep_whole(node);
          return !whole_.contains(node) && seen.insert(node).second;
        },
        [](Node*) {});
  }

  array select(const array& value) {
    Walker().walk(
        value.node(),
        [&](Node* node) {
          if (!has_rows(*node) || selected_.contains(node)) return false;
          if (!whole_.contains(node)) return true;
          selected_.emplace(node, take(array::share(node), rows_, axis_));
          return false;
        },
        [&](Node* node) { selected_.emplace(node, rebuild(*node)); });
    return selected_.at(value.node());
  }

 private:
  bool has_rows(const Node& node) const {
    return node.value.shape.size() == 3 && node.value.shape[axis_] == tokens_;
  }

  bool treats_rows_apart(const Node& node) const {
    if (!node.symbolic || !has_rows(node)) return false;
    const bool is_elementwise = node.op == &op::kElementwise;
    if (!is_elementwise && node.op != &op::kNorm && node.op != &op::kMatmul &&
        node.op != &op::kQuantizedMatmul) {
      return false;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Node& input = *node.inputs[i].node();
      const bool is_weight = !is_elementwise && i > 0;
      if (is_weight ? input.value.shape.size() > 2 ||
                          (node.op == &op::kMatmul && i > 1 && input.value.shape.size() > 1)
                    : !has_rows(input) && (!is_elementwise || input.value.shape.size() > 1)) {
        return false;
      }
    }
    return true;
  }

  array rebuild(const Node& node) const {
    Inputs inputs;
    for (const array& input : node.inputs) {
      inputs.push_back(has_rows(*input.node()) ? selected_.at(input.node()) : input);
    }
    Shape shape = node.value.shape;
    shape[axis_] = rows_.size();
    const StreamScope scope(node.stream);
    return make_node(*node.op, shape, node.value.dtype, std::move(inputs), Params(node.params));
  }

  const array rows_;
  const int axis_;
  const int64_t tokens_;
  std::unordered_set<Node*> whole_;
  std::unordered_map<const Node*, array> selected_;
};

}  // namespace

array select_rows(const array& logits, const array& rows, int axis, const Arrays& kept) {
  Selection selection(logits, rows, axis);
  for (const array& value : kept) selection.keep_whole(value.node());
  selection.find_limits(logits);
  return selection.select(logits);
}

}  // namespace brazen::engine
