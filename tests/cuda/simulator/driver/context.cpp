// The lock, the one context, errors, streams and events.

#include <cstdio>
#include <mutex>

#include "driver/entry.h"
#include "machine/device.h"

struct CUctx_st {};
struct CUstream_st {};
struct CUevent_st {};

namespace simulator {
namespace {

std::mutex lock;
bool initialised = false;
CUctx_st primary;
thread_local CUcontext current = nullptr;

struct Error {
  CUresult code;
  const char* name;
  const char* meaning;
};

constexpr Error kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {CUDA_ERROR_INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {CUDA_ERROR_INVALID_PTX, "CUDA_ERROR_INVALID_PTX", "the simulator cannot read the PTX"},
    {CUDA_ERROR_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED", "a simulated kernel faulted"}};

CUresult describe(CUresult code, const char* Error::* part, const char** result) {
  *result = nullptr;
  for (const Error& error : kErrors) {
    if (error.code == code) *result = error.*part;
  }
  return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// All work is done when its call returns, so there is never anything to wait for.
CUresult nothing_to_do(const char* name, bool valid = true) {
  return enter(name, Needs::context,
               [&] { return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; });
}

}  // namespace

CUresult enter(const char* name, Needs needs, const std::function<CUresult()>& body,
               CUresult on_fault) {
  const std::lock_guard guard(lock);
  if (needs != Needs::nothing && !initialised) return CUDA_ERROR_NOT_INITIALIZED;
  if (needs == Needs::context && !current) return CUDA_ERROR_INVALID_CONTEXT;
  try {
    return body();
  } catch (const Fault& error) {
    std::fprintf(stderr, "simulator: %s: %s\n", name, error.what());
    return on_fault;
  }
}

}  // namespace simulator

using namespace simulator;

CUresult cuInit(unsigned flags) {
  return enter(__func__, Needs::nothing, [&] {
    if (flags) fault("the flags must be 0");
    device();
    return give(&initialised, true);
  });
}

CUresult cuDriverGetVersion(int* version) {
  return enter(__func__, Needs::nothing, [&] { return give(version, CUDA_VERSION); });
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return describe(error, &Error::name, name);
}

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  return describe(error, &Error::meaning, meaning);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return enter(__func__, Needs::init,
               [&] { return ordinal ? CUDA_ERROR_INVALID_DEVICE : give(context, &primary); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enter(__func__, Needs::init, [&] {
    return context && context != &primary ? CUDA_ERROR_INVALID_CONTEXT : give(&current, context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return enter(__func__, Needs::init, [&] { return give(context, current); });
}

CUresult cuCtxSynchronize() { return nothing_to_do(__func__); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return in_context(__func__, [&] { give(stream, new CUstream_st); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return in_context(__func__, [&] { delete stream; });
}

CUresult cuStreamSynchronize(CUstream) { return nothing_to_do(__func__); }
CUresult cuStreamQuery(CUstream) { return nothing_to_do(__func__); }

CUresult cuStreamWaitEvent(CUstream, CUevent event, unsigned) {
  return nothing_to_do(__func__, event);
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context(__func__, [&] { give(event, new CUevent_st); });
}

CUresult cuEventDestroy(CUevent event) {
  return in_context(__func__, [&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream) { return nothing_to_do(__func__, event); }
CUresult cuEventQuery(CUevent event) { return nothing_to_do(__func__, event); }
CUresult cuEventSynchronize(CUevent event) { return nothing_to_do(__func__, event); }

// NVRTC asks for the driver's private cache, and does without if it is refused.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}
