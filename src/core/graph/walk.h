#pragma once

#include <vector>

#include "core/graph/node.h"

namespace brazen {

/// Walks a graph depth first, with a stack of its own so that depth is no limit.
class Walker {
 public:
  /// `enter(node)` says whether to go into a node, and must say no the second time it sees one.
  /// `finish(node)` is called for each node that was entered, after its inputs.
  template <class Enter, class Finish>
  void walk(Node* root, const Enter& enter, const Finish& finish) {
    stack_.clear();
    if (enter(root)) stack_.push_back({root, 0});
    while (!stack_.empty()) {
      Frame& top = stack_.back();
      if (top.next == top.node->inputs.size()) {
        finish(top.node);
        stack_.pop_back();
      } else if (Node* input = top.node->inputs[top.next++].node(); enter(input)) {
        stack_.push_back({input, 0});
      }
    }
  }

 private:
  struct Frame {
    Node* node;
    size_t next;
  };
  std::vector<Frame> stack_;
};

}  // namespace brazen
