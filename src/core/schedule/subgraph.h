#pragma once

#include <memory>
#include <vector>

#include "core/graph/node.h"
#include "core/schedule/dag.h"

namespace brazen {

/// The body of a compiled or imported function, for inputs of given shapes. A call of it is one
/// node, whose instructions a capture copies into its Dag. So they fuse with what is around them.
struct Subgraph : Payload {
  /// What a node would hold beyond its vertex.
  struct Instruction {
    Params params;
    Stream stream;
    Shape shape;
    std::vector<Tensor> tuple;
  };

  /// These give the new vertex. All inputs come first.
  int32_t add_input(const Spec& spec);
  int32_t add(const Op& op, Dtype dtype, Instruction instruction, std::span<const int32_t> inputs);

  Dag dag;
  std::vector<Instruction> instructions;  ///< One for each vertex.
  int32_t input_count = 0;
  std::vector<int32_t> results;  ///< Instructions, all different.
  DeviceSet devices = 0;
};

/// An array for each of its results. No transform may be running, since a call has no rules.
Arrays call(std::shared_ptr<Subgraph> subgraph, Inputs inputs);

}  // namespace brazen
