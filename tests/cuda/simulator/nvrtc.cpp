// Stands in for NVRTC. It calls the real one, but gives PTX where machine code is asked for.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "cuda/api/nvrtc.h"
#include "system/shared_library.h"

namespace {

void* real(const char* name) {
  static const brazen::SharedLibrary& library = *[] {
    const auto* opened = new brazen::SharedLibrary({BRAZEN_REAL_LIBRARIES "/libnvrtc.so.13"});
    opened->preload_siblings("libnvrtc-builtins.so.");
    return opened;
  }();
  if (library.has(name)) return library.symbol(name);
  std::fprintf(stderr, "simulator: cannot load %s from %s\n", name, BRAZEN_REAL_LIBRARIES);
  std::abort();
}

// With a virtual architecture NVRTC skips the assembler, which takes most of its time.
std::string without_assembly(std::string option) {
  const size_t found = option.find("=sm_");
  const bool names_arch = option.starts_with("--gpu-architecture") || option.starts_with("-arch");
  if (names_arch && found != option.npos) option.replace(found, 4, "=compute_");
#ifdef BRAZEN_DISGUISED
  // Hopper cannot run a later card's PTX. Our kernels use nothing that sm_120 adds to plain sm_90.
  if (option.ends_with("=compute_120")) option.replace(option.size() - 3, 3, "90");
#endif
  return option;
}

}  // namespace

#define REAL(name) reinterpret_cast<decltype(&(name))>(real(#name))

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::vector<std::string> changed(options, options + count);
  std::vector<const char*> pointers;
  for (std::string& option : changed) {
    if (!std::getenv("BRAZEN_SIM_ASSEMBLE")) option = without_assembly(option);
    pointers.push_back(option.c_str());
  }
  return REAL(nvrtcCompileProgram)(program, count, pointers.data());
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return nvrtcGetPTXSize(program, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) { return nvrtcGetPTX(program, code); }

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetPTXSize)(program, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* code) {
  return REAL(nvrtcGetPTX)(program, code);
}

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  return REAL(nvrtcCreateProgram)(program, source, name, count, headers, names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return REAL(nvrtcDestroyProgram)(program);
}

nvrtcResult nvrtcAddNameExpression(nvrtcProgram program, const char* const expression) {
  return REAL(nvrtcAddNameExpression)(program, expression);
}

nvrtcResult nvrtcGetLoweredName(nvrtcProgram program, const char* const expression,
                                const char** name) {
  return REAL(nvrtcGetLoweredName)(program, expression, name);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(program, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return REAL(nvrtcGetProgramLog)(program, log);
}
