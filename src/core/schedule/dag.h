#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/graph/op.h"
#include "core/tensor.h"

namespace brazen {

/// A bit for each type of device.
using DeviceSet = unsigned;
inline constexpr DeviceSet kAllDevices = (1U << kDeviceTypeCount) - 1;
constexpr DeviceSet set_of(DeviceType device) { return 1U << static_cast<int>(device); }

/// A value in a Dag. It has all that the scheduler's decisions depend on, and so no offset, length
/// or scalar's value: those are bound when a schedule runs.
struct Vertex {
  const Op* op = nullptr;  ///< Null if the value is evaluated already.
  uint32_t inputs_end = 0;
  int32_t function = 0;                 ///< Of an elementwise op.
  Dtype dtype = bool_;                  ///< Unless it is evaluated already.
  DeviceType device = DeviceType::cpu;  ///< Where it is computed, or where it is.
  /// The bits in its count of elements. It is 0 for a view that only the Dag reads, because a model
  /// slices its cache at a new length for each token. For an evaluated value it is 1 if that is a
  /// host scalar, and otherwise 0.
  uint8_t size_class = 0;
  uint8_t same_shape = 0;  ///< Bit i is set if an elementwise op's input i has the op's shape.
  bool is_held = false;    ///< Something outside the Dag refers to it.
  bool has_node = false;
  /// It is an instruction of a called subgraph, so no node holds references to its inputs.
  bool is_inlined = false;
  uint8_t padding = 0;
};

/// The structure of a graph as a flat list, inputs first. It is the key of the schedule cache.
class Dag {
 public:
  int32_t size() const { return static_cast<int32_t>(vertices_.size()); }
  Vertex& operator[](int32_t index) { return vertices_[index]; }
  const Vertex& operator[](int32_t index) const { return vertices_[index]; }
  std::span<const int32_t> inputs(int32_t index) const {
    const uint32_t first = index > 0 ? vertices_[index - 1].inputs_end : 0;
    return {inputs_.data() + first, vertices_[index].inputs_end - first};
  }
  /// The memory that a value's elements take. It guides the order of steps, and is no part of the
  /// key.
  int64_t bytes(int32_t index) const { return bytes_[index]; }
  void set_bytes(int32_t index, int64_t bytes) { bytes_[index] = bytes; }

  /// A vertex takes the inputs that were added since the one before it.
  void add_input(int32_t index) { inputs_.push_back(index); }
  /// It is filled in where it stays: a copy would wait for the narrow stores that made it.
  Vertex& add(int64_t bytes = 0) {
    bytes_.push_back(bytes);
    Vertex& vertex = vertices_.emplace_back();
    vertex.inputs_end = static_cast<uint32_t>(inputs_.size());
    return vertex;
  }
  /// Adds all of another's vertices but its first, which `arguments` stand for.
  void append(const Dag& other, std::span<const int32_t> arguments);
  void clear();

  uint64_t hash() const;
  bool operator==(const Dag& other) const;

 private:
  std::vector<Vertex> vertices_;
  std::vector<int32_t> inputs_;
  std::vector<int64_t> bytes_;
};

/// Whether an op's result shares the memory of its first input, as a rule.
bool is_view(const Op* op);

inline int64_t bytes_in(const std::vector<Tensor>& tuple) {
  int64_t bytes = 0;
  for (const Tensor& output : tuple) bytes += output.nbytes();
  return bytes;
}

/// Fills in the vertex of a result with `size` elements, but for what depends on its inputs and
/// users.
void describe(Vertex& vertex, const Op& op, const Params& params, DeviceType device, Dtype dtype,
              int64_t size);

}  // namespace brazen
