#include "cuda/launch/command.h"

#include <atomic>

#include "cuda/device/driver.h"

namespace brazen::cuda {

CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream) {
  CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {
      call.grid[0],  call.grid[1],      call.grid[2], call.block[0], call.block[1],
      call.block[2], call.shared_bytes, stream,       &overlap,      call.overlaps ? 1U : 0U};
  return BRAZEN_SYMBOL(driver(), cuLaunchKernelEx)(&config, call.function, arguments, nullptr);
}

uint64_t next_version() {
  static constinit std::atomic<uint64_t> count{0};
  return count.fetch_add(1, std::memory_order_relaxed) + 1;
}

void Command::assign(const KernelCall& kernel, std::span<const std::byte> bytes) {
  version = next_version();
  upcoming_version = 0;
  library.reset();
  call = kernel;
  arguments.assign(bytes.begin(), bytes.end());
}

void Command::assign(LibraryCall work) {
  version = next_version();
  call = {};
  library = std::make_shared<const LibraryCall>(std::move(work));
}

void Command::run(CUstream stream) const {
  if (library) return (*library)(stream);
  void* first = const_cast<std::byte*>(arguments.data());
  check(launch_now(call, &first, stream), "Launching a kernel");
}

}  // namespace brazen::cuda
