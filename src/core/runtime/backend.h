#pragma once

// What the scheduler asks of a device, and what it hands to a kernel.

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/op.h"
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

  /// Fails unless the code suits inputs of these dtypes. It may come from a file, and kernels
  /// trust the widths of its operands.
  void check(std::span<const Dtype> inputs, Dtype result) const;

  SmallVector<Instruction, 8> code;  ///< The last instruction gives the output.
};

/// The figures and limits of brazen/memory.h, for one device.
class MemoryPool {
 public:
  virtual ~MemoryPool() = default;

  virtual int64_t active() = 0;
  virtual int64_t peak() = 0;
  virtual void reset_peak() = 0;
  virtual int64_t cached() = 0;
  virtual void clear_cache() = 0;
  virtual int64_t limit() = 0;
  /// These return the previous limit.
  virtual int64_t set_limit(int64_t bytes) = 0;
  virtual int64_t set_cache_limit(int64_t bytes) = 0;
};

MemoryPool& host_memory();

class Backend {
 public:
  virtual ~Backend() = default;

  /// Why the device cannot be used, or nothing. The first call starts the device.
  virtual std::string_view obstacle() { return {}; }
  virtual MemoryPool& memory() = 0;
  virtual Buffer allocate(int64_t bytes) = 0;
  /// Copies elements between tensors of one shape and item size that do not overlap. Both are on
  /// this device, except that the source may be a host scalar (`is_host_scalar`).
  virtual void copy(const Tensor& source, const Tensor& destination) = 0;
  virtual std::map<std::string, std::variant<std::string, int64_t>> info() const = 0;
};

/// A device with its own memory, whose kernels run in order, behind the host. Its work is cut into
/// batches, numbered from 1, so that reading one array need not wait for what was queued later.
/// Any thread may call it.
class Accelerator : public Backend {
 public:
  /// The batch that work queued now belongs to.
  virtual uint64_t open_batch() = 0;
  virtual void close_batch() = 0;
  /// Whether a batch has finished, which closes it if it was open. Throws what its kernels found.
  virtual bool has_finished(uint64_t batch) = 0;
  /// Queues a copy of host bytes, which may change as soon as this returns.
  virtual void upload(const std::byte* source, std::byte* destination, int64_t bytes) = 0;
  /// Copies bytes that no unfinished batch writes to the host.
  virtual void download(const std::byte* source, std::byte* destination, int64_t bytes) = 0;
};

/// Null if the build has no such back end.
Backend* backend_for(DeviceType device);
void register_backend(DeviceType device, Backend* backend);
inline Accelerator& accelerator() {
  return static_cast<Accelerator&>(*backend_for(DeviceType::gpu));
}

inline DeviceType device_of(const Tensor& tensor) {
  return tensor.buffer ? tensor.buffer.device() : DeviceType::cpu;
}

/// Whether a tensor is one value, however it is broadcast, that a node holds in itself.
bool is_host_scalar(const Tensor& tensor);

/// One kernel call. The kernel gives each output memory through `allocate`, `donate` or `alias`.
///
/// Inputs may have any strides, and may be empty. The kernel is not called if every output is
/// empty. A kernel that can fail must do so before it writes to donated memory, so that the graph
/// can be evaluated again. Inputs come to the kernel's device when it first asks for them.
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
  /// As `input`, but leaves a host scalar where it is, for a kernel that can take it by value.
  const Tensor& input_or_scalar(int index) const;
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

  /// Runs the op's kernel for the node's device, or its CPU kernel if it has none.
  void run();
  /// Lets a GPU kernel that has done nothing yet leave the work to the op's CPU kernel.
  void run_on_cpu();

 private:
  Node& operand(int index) const;
  Tensor& slot(int index) const;

  Node& node_;
  std::span<const Operand> operands_;
  const Program* program_;
  DeviceType device_;
  Backend* backend_;
  /// By input, the copies of those that live on the other device.
  mutable std::vector<Tensor> staged_;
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
