#pragma once

// What the scheduler hands to a kernel.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/graph/op.h"
#include "core/schedule/program.h"
#include "core/tensor.h"

namespace brazen {

class Backend;
class Bindings;

/// One kernel call in a schedule. It names values by their slots.
struct Step {
  /// An input, and how many of the references to its node end with this step.
  struct Operand {
    int32_t slot;
    int32_t uses;
  };

  const Op* op;
  DeviceType device;
  SmallVector<Operand, 4> operands;
  /// Several only for a fused step. A tuple op has one, whose node holds all of its outputs.
  SmallVector<int32_t, 2> results;
  const Program* program = nullptr;
  std::shared_ptr<const Payload> plan;
};

/// A kernel in two parts. The constructor *prepares*: it reads a `const Task&`, but only its
/// parameters, dtypes, shapes and strides. `launch` gets the addresses and the values. A schedule
/// that runs again prepares only the kernels for which the former have changed.
class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;
  virtual void launch(Task& task) = 0;
};

/// A step with its values bound. The kernel gives each output memory through `allocate`, `donate`
/// or `alias`.
///
/// Inputs may have any strides, and may be empty. The kernel is not called if every output is
/// empty. A kernel that can fail must do so before it writes to donated memory, so that the graph
/// can be evaluated again.
class Task {
 public:
  /// A call of `donate`, and its answer.
  struct Donation {
    int32_t input, output;
    bool is_granted;
  };

  /// `prepared` is where the step's prepared kernel is kept, or null if the step will not run
  /// again.
  Task(const Step& step, const Bindings& bound, std::unique_ptr<PreparedKernel>* prepared);

  const Params& params() const { return params_; }
  template <class Head>
  Head params() const {
    return params_.as<Head>();
  }
  /// What the elementwise kernel runs.
  const Program& program() const { return *step_.program; }
  /// What a rewrite's pattern left for its kernel, such as which input is what.
  template <class Plan>
  const Plan& plan() const {
    return static_cast<const Plan&>(*step_.plan);
  }
  /// By vertex, the parameters, shapes and dtypes of a rewrite's members and operands.
  const Bindings& bound() const { return bound_; }
  Backend& backend() const { return *backend_; }

  int input_count() const { return static_cast<int>(step_.operands.size()); }
  /// An input, which is brought to the kernel's device if the schedule could not foresee the need.
  const Tensor& input(int index) const;
  /// As `input`, but leaves a host scalar where it is, for a kernel that can take it by value.
  const Tensor& input_or_scalar(int index) const;
  /// Whether an input was made on the other device, so that `input` gives a copy of it.
  bool is_transferred(int index) const;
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
  /// Gives an output the memory of the first input that can be donated, or else fresh memory.
  const Tensor& donate_any_or_allocate(int output = 0);
  /// Gives an output row-major memory that holds an input's elements, by donation if it can.
  const Tensor& donate_or_copy(int input, int output = 0);
  /// Makes an output a view of `source`, which has the output's shape and either owns a buffer or
  /// is a view of an input.
  void alias(const Tensor& source, int output = 0);

  /// Launches a PreparedKernel, which it prepares first if it must.
  template <class Prepared>
  void launch() {
    if (prepared_ == nullptr) return Prepared(*this).launch(*this);
    if (*prepared_ == nullptr) *prepared_ = std::make_unique<Prepared>(*this);
    (*prepared_)->launch(*this);
  }
  /// Lets a GPU kernel that has done nothing yet leave the work to the op's CPU kernel.
  void run_on_cpu(std::string_view reason);

  // The rest is for whoever runs steps.

  /// Runs the op's kernel for the step's device, or its CPU kernel if it has none.
  void run();
  /// Where the kernel ran.
  DeviceType device() const { return device_; }
  /// Whether the kernel read a copy of any input, and not the value in its slot.
  bool has_staged_inputs() const { return !staged_.empty(); }
  /// An input where it is, which may be on another device.
  const Tensor& held_input(int index) const;
  bool gives_tuple() const;
  std::span<const Donation> donations() const { return {donations_.data(), donations_.size()}; }
  /// Gives an output the place that the kernel gave it in an earlier run.
  void place(int output, Buffer buffer, std::byte* data, const Strides& strides);
  /// Takes back all memory that the outputs were given.
  void clear_outputs();

 private:
  Node& operand(int index) const;
  Node& result(int output) const;
  bool is_traced() const;
  Tensor& slot(int index) const;

  const Step& step_;
  const Bindings& bound_;
  Node* const* slots_;
  const Params& params_;
  std::unique_ptr<PreparedKernel>* prepared_;
  DeviceType device_;
  Backend* backend_;
  SmallVector<Donation, 8> donations_;
  /// By input, the copies of those that live on the other device.
  mutable std::vector<Tensor> staged_;
};

/// A PreparedKernel as an op's kernel.
template <class Prepared>
void prepared_kernel(Task& task) {
  task.launch<Prepared>();
}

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
