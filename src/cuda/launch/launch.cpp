#include "cuda/launch/launch.h"

#include <algorithm>
#include <bit>

#include "cuda/device/device.h"
#include "cuda/launch/compiler.h"
#include "cuda/launch/replay.h"

namespace brazen::cuda {
namespace {

bool is_empty(const Launch& shape) {
  return shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0;
}

bool is_valid_grid(const Dim3& grid) {
  return std::min({grid.x, grid.y, grid.z}) > 0 && grid.x <= INT32_MAX &&
         std::max(grid.y, grid.z) <= kMaxGridHeight;
}

bool is_within_limits(const LoadedKernel& kernel, const Launch& shape) {
  constexpr int64_t kMaxBlockDepth = 64;
  const auto& [grid, block, shared_bytes, overlaps, prefetches] = shape;
  return is_valid_grid(grid) && std::min({block.x, block.y, block.z}) > 0 &&
         block.z <= kMaxBlockDepth && block.x * block.y * block.z <= kernel.max_threads &&
         shared_bytes >= 0 && shared_bytes <= kernel.max_shared_bytes;
}

KernelCall call_of(const LoadedKernel& kernel, const Launch& shape) {
  // What is out of range becomes a size that the driver refuses.
  const auto size = [](int64_t value) {
    return value < 0 || value > INT32_MAX ? UINT32_MAX : static_cast<unsigned>(value);
  };
  const auto& [grid, block, shared_bytes, overlaps, prefetches] = shape;
  return {kernel.function,
          {size(grid.x), size(grid.y), size(grid.z)},
          {size(block.x), size(block.y), size(block.z)},
          size(shared_bytes),
          overlaps && gpu().architecture >= 90,
          prefetches};
}

void launch_on(CUstream stream, const LoadedKernel& kernel, const Launch& shape, void** arguments) {
  if (is_empty(shape)) return;
  const CUresult result = launch_now(call_of(kernel, shape), arguments, stream);
  if (result == CUDA_SUCCESS) return;
  const auto sizes = [](const Dim3& dim) { return Shape{dim.x, dim.y, dim.z}; };
  check(result,
        cat("Launching ", kernel.name, " with ", sizes(shape.grid), " blocks of ",
            sizes(shape.block), " threads and ", shape.shared_bytes, " bytes of shared memory")
            .c_str());
}

void check_argument_size(const LoadedKernel& kernel, size_t bytes) {
  if (bytes == kernel.first_parameter_bytes) return;
  fail<std::logic_error>("cuda", kernel.name, " takes ", kernel.first_parameter_bytes,
                         " bytes of arguments, not ", bytes, ".");
}

void launch_when_compiled(const GpuKernel& kernel, const Launch& shape,
                          std::span<const std::byte> data) {
  never_replay();
  device().launches().add_wait(
      [&kernel, shape, bytes = std::vector(data.begin(), data.end())](CUstream stream) mutable {
        check_argument_size(kernel.loaded(), bytes.size());
        void* first = bytes.data();
        launch_on(stream, kernel.loaded(), shape, &first);
      },
      /*launches=*/true);
}

KernelCache& kernels() {
  gpu();  // In a forked child, this fails before a lock that nobody will release.
  return device().kernels();
}

}  // namespace

std::string_view type_name(Dtype dtype) {
  constexpr std::string_view kNames[kDtypeCount] = {
      "Bool",    "uint8_t", "uint16_t", "uint32_t", "uint64_t", "int8_t", "int16_t",
      "int32_t", "int64_t", "Half",     "float",    "double",   "BFloat", "Complex"};
  return kNames[static_cast<int>(dtype)];
}

Dtype word_of(Dtype dtype) {
  const auto bytes = static_cast<uint64_t>(size_of(dtype));
  return static_cast<Dtype>(static_cast<int>(uint8) + std::countr_zero(bytes));
}

const GpuKernel& find_kernel(const KernelKey& key, const std::function<KernelName()>& name) {
  return kernels().get(key.bytes(), [&] {
    const auto [header, instance] = name();
    // These need headers of the toolkit, which may be missing.
    return kernels().build(own_kernel(header, instance), header.ends_with("_complex.cuh"));
  });
}

const GpuKernel& find_kernel(const KernelSource& source) {
  std::string key = cat("source\n", source.instance, "\n", source.text);
  for (const std::string& option : source.options) key += "\n" + option;
  return kernels().get(key, [&] { return kernels().build(source, /*can_fail=*/true); });
}

const GpuKernel& find_kernel(const Cubin& cubin) {
  return kernels().get(cat("cubin\n", cubin.symbol, "\n", cubin.image),
                       [&] { return GpuKernel::of(load_kernel(cubin, cubin.symbol)); });
}

void launch_with(const GpuKernel& kernel, const Launch& shape, void** arguments) {
  if (!is_empty(shape)) launch_on(queue(), kernel.loaded(), shape, arguments);
}

void launch_struct(const GpuKernel& wanted, const Launch& shape, const void* arguments,
                   size_t bytes) {
  const std::span data(static_cast<const std::byte*>(arguments), bytes);
  // A held launch must be one that the driver accepts, and only a grid's size is the user's choice.
  if (!wanted.is_ready() && is_valid_grid(shape.grid)) {
    return launch_when_compiled(wanted, shape, data);
  }
  const LoadedKernel& kernel = wanted.loaded();
  check_argument_size(kernel, bytes);
  if (!is_within_limits(kernel, shape)) {
    void* first = const_cast<void*>(arguments);
    return launch_with(wanted, shape, &first);
  }
  const KernelCall call = call_of(kernel, shape);
  device().launches().add(call, data);
  if (recording != nullptr) recording->commands.emplace_back().assign(call, data);
}

void launch_library(LibraryCall call) {
  device().launches().run(call);
  if (recording != nullptr) recording->commands.emplace_back().assign(std::move(call));
}

void announce(const Upcoming& upcoming) {
  device().launches().announce(upcoming);
  if (recording == nullptr) return;
  recording->upcoming = upcoming;
  recording->upcoming_version = next_version();
}

void never_replay() {
  if (recording != nullptr) recording->is_whole = false;
}

Shape parameter_sizes(const GpuKernel& kernel) {
  activate();
  Shape sizes;
  size_t offset = 0, bytes = 0;
  while (BRAZEN_SYMBOL(driver(), cuFuncGetParamInfo)(kernel.loaded().function, sizes.size(),
                                                     &offset, &bytes) == CUDA_SUCCESS) {
    sizes.push_back(static_cast<int64_t>(bytes));
  }
  return sizes;
}

}  // namespace brazen::cuda
