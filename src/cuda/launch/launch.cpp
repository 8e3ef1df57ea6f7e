#include "cuda/launch/launch.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "core/runtime/timeline.h"
#include "cuda/device/driver.h"
#include "cuda/launch/compiler.h"
#include "cuda/launch/cubin_cache.h"
#include "cuda/launch/graph.h"
#include "cuda/launch/queue.h"

namespace brazen::cuda {

struct GpuKernel {
  std::string name;
  CUfunction function = nullptr;
  size_t first_parameter_bytes = 0;
  int max_threads = 0, max_shared_bytes = 0;
};

namespace {

GpuKernel load(const Cubin& cubin, std::string name) {
  activate();
  GpuKernel loaded{std::move(name)};
  CUmodule module = nullptr;
  BRAZEN_DRIVER(cuModuleLoadData, &module, cubin.image.c_str());
  BRAZEN_DRIVER(cuModuleGetFunction, &loaded.function, module, cubin.symbol.c_str());
  if (const Shape sizes = parameter_sizes(loaded); !sizes.empty())
    loaded.first_parameter_bytes = sizes[0];
  int fixed = 0;
  BRAZEN_DRIVER(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function);
  BRAZEN_DRIVER(cuFuncGetAttribute, &loaded.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                loaded.function);
  loaded.max_shared_bytes = gpu().shared_bytes - fixed;
  BRAZEN_DRIVER(cuFuncSetAttribute, loaded.function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, loaded.max_shared_bytes);
  return loaded;
}

GpuKernel build(const KernelSource& source) {
  const timeline::Span span("load or compile", [&] { return source.instance; });
  if (includes_other_files(source))
    return load(compile(source, gpu().architecture), source.instance);
  const CachedCubin entry(compiler_input(source, gpu().architecture));
  if (const std::optional<Cubin> cached = entry.read()) {
    try {
      return load(*cached, source.instance);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is a miss
    }
  }
  const Cubin cubin = compile(source, gpu().architecture);
  entry.write(cubin);
  return load(cubin, source.instance);
}

bool is_empty(const Launch& shape) {
  return shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0;
}

bool is_within_limits(const GpuKernel& kernel, const Launch& shape) {
  constexpr int64_t kMaxBlockDepth = 64;
  const auto& [grid, block, shared_bytes, overlaps, prefetches] = shape;
  return std::min({grid.x, grid.y, grid.z, block.x, block.y, block.z}) > 0 && grid.x <= INT32_MAX &&
         std::max(grid.y, grid.z) <= kMaxGridHeight && block.z <= kMaxBlockDepth &&
         block.x * block.y * block.z <= kernel.max_threads && shared_bytes >= 0 &&
         shared_bytes <= kernel.max_shared_bytes;
}

KernelCall call_of(const GpuKernel& kernel, const Launch& shape) {
  // What is out of range becomes a size that the driver refuses.
  const auto size = [](int64_t value) {
    return value < 0 || value > INT32_MAX ? UINT32_MAX : static_cast<unsigned>(value);
  };
  const auto& [grid, block, shared_bytes, overlaps, prefetches] = shape;
  return {kernel.function,
          {size(grid.x), size(grid.y), size(grid.z)},
          {size(block.x), size(block.y), size(block.z)},
          size(shared_bytes),
          overlaps && gpu().architecture >= 90};
}

struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

/// Kernels stay loaded until the process ends.
template <class Make>
const GpuKernel& remembered(std::string_view key, const Make& make) {
  struct Table {
    std::mutex lock;
    std::unordered_map<std::string, GpuKernel, TextHash, std::equal_to<>> kernels;
  };
  static Table& table = *new Table;  // One for each caller, so their keys cannot collide.
  gpu();  // In a forked child, this fails before a lock that nobody will release.
  const std::lock_guard guard(table.lock);
  const auto found = table.kernels.find(key);
  return found != table.kernels.end() ? found->second
                                      : table.kernels.emplace(key, make()).first->second;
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

const GpuKernel& find_kernel(std::string_view header, std::string_view instance) {
  return remembered(instance, [&] { return build(own_kernel(header, instance)); });
}

const GpuKernel& find_kernel(const KernelSource& source) {
  std::string key = cat(source.instance, "\n", source.text);
  for (const std::string& option : source.options) key += "\n" + option;
  return remembered(key, [&] { return build(source); });
}

const GpuKernel& find_kernel(const Cubin& cubin) {
  return remembered(cat(cubin.symbol, "\n", cubin.image),
                    [&] { return load(cubin, cubin.symbol); });
}

void launch_with(const GpuKernel& kernel, const Launch& shape, void** arguments) {
  if (is_empty(shape)) return;
  const CUresult result = launch_now(call_of(kernel, shape), arguments, queue());
  if (result == CUDA_SUCCESS) return;
  const auto sizes = [](const Dim3& dim) { return Shape{dim.x, dim.y, dim.z}; };
  check(result,
        cat("Launching ", kernel.name, " with ", sizes(shape.grid), " blocks of ",
            sizes(shape.block), " threads and ", shape.shared_bytes, " bytes of shared memory")
            .c_str());
}

void launch_struct(const GpuKernel& kernel, const Launch& shape, const void* arguments,
                   size_t bytes) {
  if (bytes != kernel.first_parameter_bytes) {
    fail<std::logic_error>("cuda", kernel.name, " takes ", kernel.first_parameter_bytes,
                           " bytes of arguments, not ", bytes, ".");
  }
  if (Graph::is_available() && is_within_limits(kernel, shape)) {
    return enqueue(call_of(kernel, shape), {static_cast<const std::byte*>(arguments), bytes},
                   shape.prefetches);
  }
  void* first = const_cast<void*>(arguments);
  launch_with(kernel, shape, &first);
}

Shape parameter_sizes(const GpuKernel& kernel) {
  activate();
  Shape sizes;
  size_t offset = 0, bytes = 0;
  while (BRAZEN_SYMBOL(driver(), cuFuncGetParamInfo)(kernel.function, sizes.size(), &offset,
                                                     &bytes) == CUDA_SUCCESS) {
    sizes.push_back(static_cast<int64_t>(bytes));
  }
  return sizes;
}

int resident_blocks(const GpuKernel& kernel, int threads, int64_t shared_bytes) {
  activate();
  int blocks = 0;
  BRAZEN_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel.function, threads,
                shared_bytes);
  return blocks;
}

}  // namespace brazen::cuda
