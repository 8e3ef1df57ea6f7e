#pragma once

// What the scheduler asks of a device, and what it hands to a kernel.

#include <cstdint>
#include <map>
#include <string>
#include <variant>

#include "core/op.h"
#include "core/tensor.h"

namespace brazen {

/// A chain of scalar functions over inputs that broadcast to the output's shape.
struct Program {
  struct Instruction {
    int64_t function;
    Dtype dtype;  ///< The result is rounded to this, just as if it had been stored.
    int arity;
    int operands[3];  ///< Values are numbered: first the task's inputs, then the instructions.
  };
  /// Bounds on what the scheduler fuses, so that a back end can size its registers.
  static constexpr int kMaxInstructions = 32;
  static constexpr int kMaxInputs = 16;

  SmallVector<Instruction, 8> code;  ///< The last instruction gives the output.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Buffer allocate(int64_t bytes) = 0;
  /// Copies elements between tensors of one shape and item size that do not overlap.
  virtual void copy(const Tensor& source, const Tensor& destination) = 0;
  virtual std::map<std::string, std::variant<std::string, int64_t>> info() const = 0;
};

/// Null if the device has no back end.
Backend* backend_for(DeviceType device);
void register_backend(DeviceType device, Backend* backend);

/// One kernel call. The kernel gives each output memory through `allocate`, `donate` or `alias`.
///
/// Inputs may have any strides, and may be empty. The kernel is not called if every output is
/// empty. A kernel that can fail must do so before it writes to donated memory, so that the graph
/// can be evaluated again.
class Task {
 public:
  /// An input's node, and how many of the references to it end with this task.
  struct Operand {
    Node* node;
    int32_t uses;
  };

  Task(Node& node, std::span<const Operand> operands, const Program* program);

  const Params& params() const;
  template <class Head>
  Head params() const {
    return params().as<Head>();
  }
  /// What the elementwise kernel runs.
  const Program& program() const { return *program_; }
  Backend& backend() const { return *backend_; }

  int input_count() const { return static_cast<int>(operands_.size()); }
  const Tensor& input(int index) const;
  /// One of the outputs of the tuple node that is the only input.
  const Tensor& projected(int64_t index) const;
  int output_count() const;
  /// Has its shape and dtype from the start.
  const Tensor& output(int index = 0) const { return slot(index); }

  /// Gives an output fresh row-major memory.
  const Tensor& allocate(int output = 0);
  /// Gives an output the memory of a row-major input with as many elements and bytes, if nothing
  /// else can ever read it. This is the only place where donation is decided.
  bool donate(int input, int output = 0);
  /// Gives an output row-major memory that holds an input's elements, by donation if it can.
  const Tensor& donate_or_copy(int input, int output = 0);
  /// Makes an output a view of `source`, which has the output's shape and either owns a buffer or
  /// is a view of an input.
  void alias(const Tensor& source, int output = 0);

 private:
  Tensor& slot(int index) const;

  Node& node_;
  std::span<const Operand> operands_;
  const Program* program_;
  Backend* backend_;
};

/// Fills in an op's kernel when the library loads:
/// `const RegisterKernel kSort(op::kSort, DeviceType::cpu, sort_kernel);`
struct RegisterKernel {
  RegisterKernel(Op& op, DeviceType device, Kernel kernel) noexcept {
    op.kernels[static_cast<int>(device)] = kernel;
  }
  /// For a kernel that only makes views and calls `Backend`, and so serves every device.
  RegisterKernel(Op& op, Kernel kernel) noexcept {
    for (Kernel& slot : op.kernels) slot = kernel;
  }
};

}  // namespace brazen
