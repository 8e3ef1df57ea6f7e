// A model gives logits for every token, but a prompt needs only those of its last. So the choice of
// rows moves up through the output layer, and through the last layer's MLP if it can.

#include "engine/select_rows.h"

#include <unordered_map>
#include <unordered_set>

#include "brazen/indexing.h"
#include "core/graph/walk.h"
#include "core/ops/fast.h"
#include "core/ops/fp8.h"
#include "core/ops/graph.h"
#include "core/ops/matmul.h"
#include "core/ops/quantized.h"
#include "core/ops/shape.h"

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
          Node* source =
              node->symbolic && node->op == &op::kProjection ? node->inputs[0].node() : node;
          if (!whole_.contains(node) && !whole_.contains(source)) return true;
          selected_.emplace(node, take(array::share(node), rows_, axis_));
          return false;
        },
        [&](Node* node) { selected_.emplace(node, rebuild(*node)); });
    return selected_.at(value.node());
  }

 private:
  bool has_rows(const Node& node) const {
    const bool is_tuple = node.symbolic && node.op == &op::kQuantizeFp8;
    const Shape& shape = is_tuple ? node.tuple[0].shape : node.value.shape;
    return shape.size() == 3 && shape[axis_] == tokens_;
  }

  bool treats_rows_apart(const Node& node) const {
    if (!node.symbolic || !has_rows(node)) return false;
    const bool is_elementwise = node.op == &op::kElementwise;
    // A slice's parameters are the first index and the step, by axis.
    const bool is_slice = node.op == &op::kSlice && node.params.words[2 * axis_ + 1] == 1;
    if (!is_elementwise && !is_slice && node.op != &op::kNorm && node.op != &op::kMatmul &&
        node.op != &op::kQuantizedMatmul && node.op != &op::kQuantizeFp8 &&
        node.op != &op::kFp8Matmul && node.op != &op::kProjection) {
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
    if (node.tuple.empty()) shape[axis_] = rows_.size();
    const StreamScope scope(node.stream);
    array rebuilt =
        make_node(*node.op, shape, node.value.dtype, std::move(inputs), Params(node.params));
    rebuilt.node()->tuple = node.tuple;
    for (Tensor& output : rebuilt.node()->tuple) output.shape[axis_] = rows_.size();
    return rebuilt;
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
