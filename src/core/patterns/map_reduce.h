#pragma once

// The steps that fuse reductions with the work around them.

#include <algorithm>

#include "core/patterns/patterns.h"

namespace brazen {

namespace op {

/// op::kReduce, with its parameters, of what `Task::program()` makes of the inputs.
inline constinit Op kMapReduce{"MapReduce"};

/// Runs a RowProgram.
inline constinit Op kRowProgram{"RowProgram"};

}  // namespace op

struct MapReduce : Payload {
  int32_t mapped = 0;  ///< The vertex that is reduced.
};

/// Ops that work on each row apart, along the last axis: a norm, a loss, or the router of a mixture
/// of experts. Each result is rounded as if it had been stored.
struct RowProgram : Payload {
  /// How long a value's rows are.
  enum class Extent : uint8_t {
    one,
    whole,
    chosen,
  };
  struct Layout {
    Extent extent;
    bool lacks_axis = false;  ///< The extent is one, and its shape has no axis for that.
  };

  enum class Kind : uint8_t {
    elementwise,
    reduce,  ///< Its `function` is an op::Combine.
    logsumexp,
    softmax,
    top,   ///< A slice from one end of an op::kArgSort. A program has at most one.
    take,  ///< take_along_axis of its first operand, by the `top` that is its second.
  };
  struct Instruction : Program::Instruction {
    Kind kind;
    Layout layout;
  };
  /// A warp holds a row that is chosen from, and one of the chosen in each lane.
  static constexpr int64_t kMaxChoices = 512, kMaxChosen = 32;
  static constexpr size_t kMaxAxes = 8;

  const Instruction& instruction(int value) const { return code[value - inputs.size()]; }
  const Layout& layout_of(int value) const {
    return value < std::ssize(inputs) ? inputs[value] : instruction(value).layout;
  }
  bool has_top() const { return slice >= 0; }
  int64_t chosen(const Bindings& bound) const { return has_top() ? bound.shape(slice).back() : 0; }
  /// Whether the unfused steps would pass whole rows through memory more often.
  bool saves_passes() const {
    const auto reads_whole = [&](const Instruction& own) {
      return own.layout.extent == Extent::whole ||
             layout_of(own.operands[0]).extent == Extent::whole;
    };
    return std::ranges::count_if(code, reads_whole) > 1;
  }

  SmallVector<Layout, 4> inputs;
  SmallVector<Instruction, 8> code;
  SmallVector<int, Program::kMaxOutputs> outputs;  ///< The values that are stored.
  int32_t whole =
      0;  ///< A vertex with the shape of whole values: the op::kArgSort, if there is one.
  int32_t slice = -1;  ///< The vertex of the `top`.
  bool takes_highest = false;
};

/// A task's input or output with an axis for the rows' elements, even if it lacks one.
inline Tensor with_row_axis(const Tensor& tensor, RowProgram::Layout layout) {
  if (!layout.lacks_axis && tensor.ndim() > 0) return tensor;
  return tensor.view(join(tensor.shape, {1}), join(tensor.strides, {1}));
}

/// The powers of two from which each kind of step gains on a device.
struct FewestElements {
  int64_t choices, in_rows, mapped;
};
constexpr FewestElements fewest_elements(DeviceType device) {
  // On a CPU, stages cost a little more than steps, which only the traffic to memory repays. On a
  // GPU, one launch saved before a reduction is not worth a kernel's compilation.
  return device == DeviceType::cpu ? FewestElements{1 << 10, 1 << 18, 1 << 18}
                                   : FewestElements{1, 1, 1 << 15};
}

bool match_row_program(const Rewriter& graph, Group& group);
bool match_map_reduce(const Rewriter& graph, Group& group);

}  // namespace brazen
