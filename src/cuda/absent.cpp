// The public CUDA functions of a build with BRAZEN_CUDA=OFF.

#include "brazen/cuda.h"
#include "core/error.h"

namespace brazen::cuda {
namespace {

[[noreturn]] void refuse(std::string_view op) {
  fail<std::runtime_error>(op, "This build has no CUDA back end.");
}

}  // namespace

int toolkit_version() { return 0; }
void add_toolkit_directory(std::string /*path*/) {}

std::string compile_kernel(const std::string& /*header*/, const std::string& /*instance*/,
                           int /*architecture*/) {
  refuse("compile_kernel");
}

SharedMemory share(const array& /*a*/, bool /*copied*/) { refuse("share"); }

array borrow(void* /*data*/, const Shape& /*shape*/, const Strides& /*strides*/, Dtype /*dtype*/,
             std::function<void()> /*release*/, bool /*copied*/) {
  refuse("borrow");
}

}  // namespace brazen::cuda
