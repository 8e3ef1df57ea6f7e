#include "core/runtime/backend.h"

#include <sys/utsname.h>

#include "core/error.h"
#include "core/runtime/timeline.h"
#include "core/system/system.h"
#include "cpu/copy.h"
#include "cpu/isa.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend() { register_backend(DeviceType::cpu, this); }

  MemoryPool& memory() override { return host_memory(); }
  Buffer allocate(int64_t bytes) override { return Buffer::allocate(bytes); }

  void copy(const Tensor& source, const Tensor& destination) override {
    const timeline::Span span("copy", [&] { return cat(source.dtype, " ", source.shape); });
    cpu::copy(source, destination);
  }

  std::map<std::string, std::variant<std::string, int64_t>> info() const override {
    utsname system = {};
    uname(&system);
    std::string levels;
    for (const Isa isa : available_isas())
      levels.append(levels.empty() ? "" : " ").append(name_of(isa));
    return {{"architecture", std::string(system.machine)},
            {"device_name", processor_name()},
            {"instruction_set", std::string(name_of(active_isa()))},
            {"instruction_sets", levels},
            {"threads", int64_t{thread_count()}},
            {"memory_size", usable_memory()},
            {"total_memory", usable_memory()}};
  }
};

// Never destroyed, since the background thread may still be using it at exit.
[[maybe_unused]] const Backend* const kBackend = new CpuBackend;

}  // namespace
}  // namespace brazen::cpu
