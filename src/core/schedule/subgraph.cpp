#include "core/schedule/subgraph.h"

#include "core/schedule/ops.h"

namespace brazen {

int32_t Subgraph::add_input(const Spec& spec) {
  ++input_count;
  instructions.push_back({.shape = spec.shape});
  dag.add();
  return dag.size() - 1;
}

int32_t Subgraph::add(const Op& op, Dtype dtype, Instruction instruction,
                      std::span<const int32_t> inputs) {
  const DeviceType device = instruction.stream.device.type;
  const int64_t size = checked_size(op.name, instruction.shape);
  for (const int32_t input : inputs) dag.add_input(input);
  Vertex& vertex = dag.add(size * size_of(dtype) + bytes_in(instruction.tuple));
  describe(vertex, op, instruction.params, device, dtype, size);
  vertex.is_inlined = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (&op == &op::kElementwise && instructions[inputs[i]].shape == instruction.shape) {
      vertex.same_shape |= 1 << i;
    }
  }
  devices |= set_of(device);
  instructions.push_back(std::move(instruction));
  return dag.size() - 1;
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
    Inputs source;
    source.push_back(node);
    results.push_back(make_node(op::kResult, instruction.shape, body.dag[vertex].dtype,
                                std::move(source),
                                Params::of(op::ProjectionParams{std::ssize(results)})));
    results.back().node()->stream = instruction.stream;
  }
  return results;
}

}  // namespace brazen
