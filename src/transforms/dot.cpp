#include <unordered_map>

#include "brazen/export.h"
#include "core/graph/walk.h"
#include "core/runtime/engine.h"
#include "io/sink.h"
#include "transforms/tape.h"

namespace brazen {
namespace {

/// A name as the inside of a quoted Graphviz string.
std::string escaped(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text;
}

std::string draw(const Arrays& outputs, const NamedArrays& named) {
  std::unordered_map<const Node*, std::string> names;
  Arrays roots = outputs;
  for (const auto& [name, value] : named) {
    names[value.node()] += escaped(name) + "\\n";
    roots.push_back(value);
  }

  std::string text = "digraph {\n";
  std::unordered_map<const Node*, size_t> numbers;
  const auto finish = [&](const Node* node) {
    const size_t number = numbers.size();
    numbers[node] = number;
    const bool is_op = !node->is_available();
    text +=
        cat("  n", number, " [shape=", is_op ? "rectangle" : "ellipse", ", label=\"", names[node]);
    if (is_op) text += cat(label_of(*node->op, node->params), "\\n");
    if (node->tuple.empty()) text += cat(node->value.dtype, " ", node->value.shape);
    text += "\"];\n";
    for (const array& input : node->inputs) {
      if (is_op) text += cat("  n", numbers[input.node()], " -> n", number, ";\n");
    }
  };
  const auto enter = [&](const Node* node) {
    if (node->is_available() && !numbers.contains(node)) finish(node);
    return !numbers.contains(node);
  };
  Walker walker;
  for (const array& root : roots) walker.walk(root.node(), enter, finish);
  return text + "}\n";
}

}  // namespace

void export_to_dot(const OutputFile& file, const Arrays& outputs, const NamedArrays& named) {
  std::string text;
  with_graph_at_rest([&] { text = draw(outputs, named); });
  io::Sink sink("export_to_dot", file);
  sink.write(text);
  sink.commit();
}

}  // namespace brazen
