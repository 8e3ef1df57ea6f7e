#include "core/schedule/subgraph.h"

#include "core/schedule/ops.h"

namespace brazen {

int32_t Subgraph::add_input(const Spec& spec) {
  ++input_count;
  instructions.push_back({.shape = spec.shape});
  return dag.add({});
}

int32_t Subgraph::add(const Op& op, Dtype dtype, Instruction instruction,
                      std::span<const int32_t> inputs) {
  const DeviceType device = instruction.stream.device.type;
  const int64_t size = checked_size(op.name, instruction.shape);
  Vertex vertex = vertex_of(op, instruction.params, device, dtype, size);
  vertex.is_inlined = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    dag.add_input(inputs[i]);
    if (&op == &op::kElementwise && instructions[inputs[i]].shape == instruction.shape) {
      vertex.same_shape |= 1 << i;
    }
  }
  const int64_t bytes = size * size_of(dtype) + bytes_in(instruction.tuple);
  devices |= set_of(device);
  instructions.push_back(std::move(instruction));
  return dag.add(vertex, bytes);
}

Arrays call(std::shared_ptr<Subgraph> subgraph, Inputs inputs) {
  const Subgraph& body = *subgraph;
  Params params;
  params.payload = std::move(subgraph);
  const array node = make_node(op::kCall, {}, bool_, std::move(inputs), std::move(params));
  node.node()->stream = body.instructions.back().stream;
  Arrays results;
  results.reserve(body.results.size());
  for (const int32_t vertex : body.results) {
    const Subgraph::Instruction& instruction = body.instructions[vertex];
    results.push_back(make_node(op::kResult, instruction.shape, body.dag[vertex].dtype, {node},
                                Params::of(op::ProjectionParams{std::ssize(results)})));
    results.back().node()->stream = instruction.stream;
  }
  return results;
}

}  // namespace brazen
