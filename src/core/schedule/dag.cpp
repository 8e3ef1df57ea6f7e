#include "core/schedule/dag.h"

#include <bit>
#include <cstring>
#include <type_traits>

#include "core/ops/graph.h"
#include "core/ops/shape.h"

namespace brazen {

static_assert(std::has_unique_object_representations_v<Vertex>, "Vertices are compared as bytes");

void Dag::append(const Dag& other, std::span<const int32_t> arguments) {
  const auto first = static_cast<int32_t>(arguments.size());
  const int32_t shift = size() - first;
  const auto inputs_before = static_cast<uint32_t>(inputs_.size());
  for (const int32_t input : other.inputs_) {
    inputs_.push_back(input < first ? arguments[input] : input + shift);
  }
  vertices_.insert(vertices_.end(), other.vertices_.begin() + first, other.vertices_.end());
  for (int32_t index = first + shift; index < size(); ++index) {
    vertices_[index].inputs_end += inputs_before;
  }
  bytes_.insert(bytes_.end(), other.bytes_.begin() + first, other.bytes_.end());
}

void Dag::clear() {
  vertices_.clear();
  inputs_.clear();
  bytes_.clear();
}

uint64_t Dag::hash() const {
  // Sums of sums, as in Fletcher's checksum: no multiplication waits for another.
  uint64_t sum = 0, sums = 0;
  for (const Vertex& vertex : vertices_) {
    const auto words = std::bit_cast<std::array<uint64_t, 3>>(vertex);
    sum += words[0] * 0x9e3779b97f4a7c15 + words[1] * 0xc2b2ae3d27d4eb4f + words[2];
    sums += sum;
  }
  for (const int32_t input : inputs_) sums += sum += input;
  return sums;
}

bool Dag::operator==(const Dag& other) const {
  return size() == other.size() && inputs_ == other.inputs_ &&
         std::memcmp(vertices_.data(), other.vertices_.data(), size() * sizeof(Vertex)) == 0;
}

bool is_view(const Op* op) {
  return op == &op::kReshape || op == &op::kTranspose || op == &op::kBroadcast ||
         op == &op::kSlice || op == &op::kProjection || op == &op::kIdentity ||
         op == &op::kStopGradient;
}

void describe(Vertex& vertex, const Op& op, const Params& params, DeviceType device, Dtype dtype,
              int64_t size) {
  vertex.op = &op;
  vertex.dtype = dtype;
  vertex.device = device;
  vertex.size_class = static_cast<uint8_t>(std::bit_width(static_cast<uint64_t>(size)));
  if (&op == &op::kElementwise) {
    vertex.function = static_cast<int32_t>(params.as<op::ElementwiseParams>().function);
  }
}

}  // namespace brazen
