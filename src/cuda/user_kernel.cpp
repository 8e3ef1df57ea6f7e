#include "core/ops/user_kernel.h"

#include <algorithm>

#include "core/runtime/backend.h"
#include "cuda/launch/compiler.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A kernel's parameters, one by one.
class Parameters {
 public:
  template <class T>
  void add(const T& value) {
    values_.emplace_back(reinterpret_cast<const char*>(&value), sizeof(T));
  }

  template <class T>
  void add_list(const Shape& numbers) {
    T list[op::UserKernel::kMaxDims] = {};
    std::ranges::copy(numbers, list);
    add(list);
  }

  void launch(const GpuKernel& kernel, std::string_view name, const Launch& shape) {
    Shape sizes;
    std::vector<void*> pointers;
    for (std::string& value : values_) {
      sizes.push_back(std::ssize(value));
      pointers.push_back(value.data());
    }
    if (const Shape wanted = parameter_sizes(kernel); wanted != sizes) {
      fail("cuda_kernel", "The kernel '", name, "' takes parameters of ", wanted,
           " bytes, but was given ", sizes, ".");
    }
    launch_with(kernel, shape, pointers.data());
  }

 private:
  std::vector<std::string> values_;
};

/// The grid is given in threads, and a block is no larger than it.
Launch shape_of(const KernelLaunch& given) {
  const auto block = [&](int axis) {
    return std::clamp<int64_t>(given.grid[axis], 1, given.threadgroup[axis]);
  };
  const auto grid = [&](int axis) {
    return given.grid[axis] / block(axis) + (given.grid[axis] % block(axis) != 0 ? 1 : 0);
  };
  return {{grid(0), grid(1), grid(2)}, {block(0), block(1), block(2)}, given.shared_memory};
}

void user_kernel(Task& task) {
  const auto* user = &task.params().payload_as<op::UserKernel>();
  const GpuKernel& kernel = user->is_compiled
                                ? find_kernel(Cubin{user->name, user->code})
                                : find_kernel(KernelSource{user->code, "&" + user->name});
  Parameters parameters;
  std::vector<Tensor> inputs;
  for (int i = 0; i < task.input_count(); ++i) {
    const Tensor& input = inputs.emplace_back(
        user->launch.ensure_row_contiguous ? row_major(task.input(i)) : task.input(i));
    parameters.add(input.data);
    if (user->facts[i].shape) parameters.add_list<int32_t>(input.shape);
    if (user->facts[i].strides) parameters.add_list<int64_t>(input.strides);
    if (user->facts[i].ndim) parameters.add(input.ndim());
  }
  for (int i = 0; i < task.output_count(); ++i) {
    const Tensor& output = task.allocate(i);
    parameters.add(output.data);
    if (const std::optional<double>& initial = user->launch.init_value) {
      convert(Tensor::wrap(&*initial, {}, float64).broadcast_to(output.shape), output);
    }
  }
  for (const KernelScalar& scalar : user->scalars) {
    std::visit([&](auto value) { parameters.add(value); }, scalar);
  }
  parameters.launch(kernel, user->name, shape_of(user->launch));
}

const RegisterKernel kUserKernel(op::kUserKernel, DeviceType::gpu, user_kernel);

}  // namespace
}  // namespace brazen::cuda
