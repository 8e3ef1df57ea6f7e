#include <map>

#include "comm/backend.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

struct Entry {
  std::string_view name;
  void (*load)();
  std::shared_ptr<Backend> (*join)(const Config&);
  const char* variables;
};

constexpr Entry kBackends[] = {
    {"ring", [] {}, join_ring, "MLX_RANK and MLX_HOSTFILE"},
    {"jaccl", load_ucx, join_jaccl, "MLX_RANK, MLX_JACCL_COORDINATOR and MLX_IBV_DEVICES"},
    {"jaccl-ring", load_ucx, join_jaccl, "MLX_RANK, MLX_JACCL_COORDINATOR and MLX_IBV_DEVICES"},
    {"mpi", load_mpi, join_mpi, "the variables of Open MPI's mpirun"},
    {"nccl", load_nccl, join_nccl, "MLX_RANK, MLX_WORLD_SIZE, NCCL_HOST_IP and NCCL_PORT"},
};

const Entry& find_backend(std::string_view op, std::string_view name) {
  for (const Entry& entry : kBackends) {
    if (entry.name == name) return entry;
  }
  fail(op, "There is no back end '", name, "'. Choose ring, jaccl, jaccl-ring, mpi or nccl.");
}

void check(const Config& config) {
  const int size =
      config.backend == "ring" ? static_cast<int>(config.addresses.size()) : config.size;
  if (config.rank < 0 || config.rank >= size) {
    fail("init", "There is no rank ", config.rank, " in a job of ", size, ".");
  }
  if (!(config.startup_timeout > 0)) {
    fail("init", "The start-up timeout must be positive, but is ", config.startup_timeout, ".");
  }
  if (!(config.timeout >= 0)) {
    fail("init", "The timeout must be 0 or more, but is ", config.timeout, ".");
  }
}

}  // namespace

std::string why_unavailable(std::string_view backend) {
  try {
    if (backend != "any") find_backend("is_available", backend).load();
    return "";
  } catch (const Failure& failure) {
    return failure.what();
  }
}

bool is_available(std::string_view backend) { return why_unavailable(backend).empty(); }

Group init(const Config& config) {
  const Entry& entry = find_backend("init", config.backend);
  check(config);
  try {
    entry.load();
    return Group(entry.join(config));
  } catch (const Failure& failure) {
    fail<std::runtime_error>("init", failure.what());
  }
}

Group init(std::string_view backend, bool strict) {
  static std::mutex mutex;
  static std::map<std::string, Group, std::less<>> groups;
  const char* variables = backend == "any" ? "the variables of one of the back ends"
                                           : find_backend("init", backend).variables;
  const std::lock_guard lock(mutex);
  if (const auto found = groups.find(backend); found != groups.end()) return found->second;
  const std::optional<Config> config = config_from_environment(backend);
  if (!config) {
    if (!strict) return {};
    fail<std::runtime_error>("init", "This process was not launched for the back end '", backend,
                             "'. Use `brazen launch`, or set ", variables, ".");
  }
  // The two spellings of jaccl share their addresses, so a process can join only one of them.
  const std::string family = config->backend == "jaccl-ring" ? "jaccl" : config->backend;
  if (!groups.contains(family)) groups.emplace(family, init(*config));
  const Group group = groups.at(family);
  groups.emplace(backend, group);
  groups.emplace("any", group);
  return group;
}

}  // namespace brazen::comm
