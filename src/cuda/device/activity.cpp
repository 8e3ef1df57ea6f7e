// CUPTI times kernels on the GPU itself, cuBLAS's and those in graphs too.

#include "cuda/device/activity.h"

#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "brazen/cuda.h"
#include "core/error.h"
#include "core/runtime/timeline.h"
#include "cuda/device/gpu.h"
#include "cuda/device/library.h"

#if __has_include(<cupti.h>)
#include <cupti.h>
#endif

namespace brazen::cuda {
namespace {

#if __has_include(<cupti.h>)

constexpr size_t kBufferBytes = size_t{1} << 20;

const Library& cupti() {
  static const Library& library = *new Library(cat("libcupti.so.", toolkit_version() / 1000));
  return library;
}

void check(CUptiResult result) {
  if (result != CUPTI_SUCCESS) throw std::runtime_error(cat("CUPTI gave error ", int{result}));
}

/// What to add to CUPTI's times.
constinit int64_t clock_offset = 0;

void record(const CUpti_ActivityKernel10& kernel) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(kernel.name, nullptr, nullptr, nullptr), std::free);
  std::string full = readable ? readable.get() : kernel.name;
  for (const std::string_view noise : {"void ", "brazen::cuda::", "brazen::scalar::"}) {
    for (size_t at = 0; (at = full.find(noise, at)) != full.npos;) full.erase(at, noise.size());
  }
  timeline::record(full.substr(0, full.find_first_of("<(")),
                   cat(full, " on ", Shape{kernel.gridX, kernel.gridY, kernel.gridZ}, " blocks"),
                   static_cast<int64_t>(kernel.start) + clock_offset,
                   static_cast<int64_t>(kernel.end) + clock_offset, timeline::kGpuTrack);
}

void give_buffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *bytes = kBufferBytes;
  *max_records = 0;
}

void take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/,
                 size_t filled) {
  CUpti_Activity* activity = nullptr;
  while (BRAZEN_SYMBOL(cupti(), cuptiActivityGetNextRecord)(buffer, filled, &activity) ==
         CUPTI_SUCCESS) {
    if (activity->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    record(*reinterpret_cast<const CUpti_ActivityKernel10*>(activity));
  }
  std::free(buffer);
}

void start() {
  check(BRAZEN_SYMBOL(cupti(), cuptiActivityRegisterCallbacks)(give_buffer, take_buffer));
  uint64_t their_time = 0;
  check(BRAZEN_SYMBOL(cupti(), cuptiGetTimestamp)(&their_time));
  clock_offset = timeline::now() - static_cast<int64_t>(their_time);
  check(BRAZEN_SYMBOL(cupti(), cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  std::atexit([] {
    if (is_started()) BRAZEN_SYMBOL(cupti(), cuptiActivityFlushAll)(0);
  });
}

#else

void start() { throw std::runtime_error("this build did not find CUPTI's headers"); }

#endif

}  // namespace

void trace_activity() {
  const char* setting = std::getenv("BRAZEN_CUDA_TRACE");
  if (setting != nullptr && std::string_view(setting) == "0") return;
  try {
    start();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "brazen: the timeline will have only the host's side: %s\n", error.what());
  }
}

}  // namespace brazen::cuda
