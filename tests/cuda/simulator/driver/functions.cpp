// Modules, their kernels, and launches.

#include <cfenv>
#include <cstring>
#include <memory>

#include "driver/entry.h"
#include "machine/device.h"
#include "machine/launch.h"
#include "ptx/module.h"

using namespace simulator;

namespace {

Kernel& kernel_of(CUfunction function) {
  if (!function) fault("the function is null");
  return *reinterpret_cast<Kernel*>(function);
}

void check_limits(const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  const auto [x, y, z] = launch.grid;
  if (!x || !y || !z || x > 0x7FFFFFFF || y > 65535 || z > 65535) {
    fault("%s cannot have a grid of (%u, %u, %u)", kernel.name.c_str(), x, y, z);
  }
  const Triple& block = launch.block;
  if (block[0] > 1024 || block[1] > 1024 || block[2] > 64 || launch.threads() == 0 ||
      launch.threads() > kernel.max_threads) {
    fault("%s takes at most %u threads, and cannot have a block of (%u, %u, %u)",
          kernel.name.c_str(), kernel.max_threads, block[0], block[1], block[2]);
  }
  if (launch.dynamic_shared > kernel.dynamic_shared_limit) {
    fault("%s may have %u bytes of dynamic shared memory, not %u, until its limit is raised",
          kernel.name.c_str(), kernel.dynamic_shared_limit, launch.dynamic_shared);
  }
}

void check_attributes(const CUlaunchConfig& config) {
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const CUlaunchAttributeID id = config.attrs[i].id;
    if (id != CU_LAUNCH_ATTRIBUTE_IGNORE &&
        id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      fault("launch attribute %d is not simulated", id);
    }
  }
}

std::vector<u8> pack_parameters(const Kernel& kernel, void** values, void** extra) {
  std::vector<u8> packed(kernel.parameter_bytes, kPoison);
  if (values && extra) fault("the parameters are given twice");
  if (packed.empty()) return packed;
  if (values) {
    for (const Parameter& parameter : kernel.parameters) {
      std::memcpy(&packed[parameter.offset], *values++, parameter.size);
    }
    return packed;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra && *extra; extra += 2) {
    const auto key = reinterpret_cast<u64>(*extra);
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = extra[1];
    if (key == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = *static_cast<size_t*>(extra[1]);
  }
  if (!buffer || size != packed.size()) {
    fault("%s takes %zu bytes of parameters, not %zu", kernel.name.c_str(), packed.size(), size);
  }
  std::memcpy(packed.data(), buffer, size);
  return packed;
}

// Kernels round to nearest and keep subnormals, whatever the calling thread does.
struct DefaultFloatEnvironment {
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);  // NOLINT(performance-no-int-to-ptr)
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }
  std::fenv_t saved;
};

}  // namespace

CUresult cuModuleLoadData(CUmodule* result, const void* image) {
  const auto load = [&] {
    auto module = std::make_unique<Module>(static_cast<const char*>(image));
    if (!module->arch) fault("the image is not PTX: was it compiled by the real NVRTC?");
    if (module->arch > device().arch) fault("the module needs sm_%d", module->arch);
    return give(result, reinterpret_cast<CUmodule>(module.release()));
  };
  return enter(__func__, Needs::context, load, CUDA_ERROR_INVALID_IMAGE);
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context(__func__, [&] { delete reinterpret_cast<Module*>(module); });
}

CUresult cuModuleGetFunction(CUfunction* result, CUmodule module, const char* name) {
  const auto find = [&] {
    Kernel* kernel = reinterpret_cast<Module*>(module)->kernel(name);
    return kernel ? give(result, reinterpret_cast<CUfunction>(kernel)) : CUDA_ERROR_NOT_FOUND;
  };
  return enter(name, Needs::context, find, CUDA_ERROR_INVALID_PTX);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return in_context(__func__, [&] {
    Kernel& kernel = kernel_of(function);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      fault("attribute %d is not simulated", attribute);
    }
    if (value < 0 || value + kernel.static_shared > device().block_shared()) {
      fault("%d dynamic and %u static bytes of shared memory are more than %u", value,
            kernel.static_shared, device().block_shared());
    }
    kernel.dynamic_shared_limit = value;
  });
}

CUresult cuFuncGetAttribute(int* result, CUfunction_attribute attribute, CUfunction function) {
  return enter(__func__, Needs::context, [&] {
    const Kernel& kernel = kernel_of(function);
    const std::pair<CUfunction_attribute, int> values[] = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.max_threads},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.static_shared},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel.local_bytes},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.dynamic_shared_limit},
        // Only the assembler knows. This many never limit occupancy.
        {CU_FUNC_ATTRIBUTE_NUM_REGS, 32}};
    for (const auto& [known, value] : values) {
      if (known == attribute) return give(result, value);
    }
    fault("attribute %d is not simulated", attribute);
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return enter(__func__, Needs::context, [&] {
    const auto& parameters = kernel_of(function).parameters;
    if (index >= parameters.size()) return CUDA_ERROR_INVALID_VALUE;
    if (size) *size = parameters[index].size;
    return give(offset, parameters[index].offset);
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
  return in_context(__func__, [&] {
    const Kernel& kernel = kernel_of(function);
    if (threads <= 0) fault("a block cannot have %d threads", threads);
    const bool fits = threads <= kernel.max_threads && shared <= kernel.dynamic_shared_limit;
    give(blocks, fits ? device().occupancy(threads, kernel.static_shared + shared) : 0);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  return enter(__func__, Needs::context, [&] {
    const Kernel& kernel = kernel_of(function);
    Launch launch{kernel,
                  {config->gridDimX, config->gridDimY, config->gridDimZ},
                  {config->blockDimX, config->blockDimY, config->blockDimZ},
                  config->sharedMemBytes,
                  pack_parameters(kernel, parameters, extra)};
    check_attributes(*config);
    check_limits(launch);
    try {
      const DefaultFloatEnvironment environment;
      run(launch);
      return CUDA_SUCCESS;
    } catch (const Fault& error) {
      std::fprintf(stderr, "simulator: %s: %s\n", kernel.name.c_str(), error.what());
      return CUDA_ERROR_LAUNCH_FAILED;
    }
  });
}
