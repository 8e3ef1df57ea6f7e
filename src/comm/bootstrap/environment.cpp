// The launch contract: what a rank reads from its environment.

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "brazen/comm.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

using Json = nlohmann::json;

/// The first of some spellings that is set and not empty.
struct Variable {
  Variable(std::initializer_list<const char*> names) {
    for (const char* spelling : names) {
      name = spelling;
      if (const char* text = std::getenv(spelling); text && *text) {
        value = text;
        return;
      }
    }
  }
  explicit operator bool() const { return !value.empty(); }
  bool is_on() const { return *this && value != "0"; }

  const std::string& required(const Config& config) const {
    if (!*this) fail("init", "The ", config.backend, " back end needs ", name, " to be set.");
    return value;
  }

  template <class T>
  T number() const {
    T result{};
    const char* end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, result);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      fail("init", name, " must be a", std::is_integral_v<T> ? " whole" : "", " number, but is '",
           value, "'.");
    }
    return result;
  }

  int required_number(const Config& config) const {
    required(config);
    return number<int>();
  }

  const char* name = "";
  std::string value;
};

std::string contents(const Variable& path) {
  std::FILE* file = std::fopen(path.value.c_str(), "rbe");
  std::string text;
  char block[4096];
  constexpr size_t kLimit = 64 << 20;
  while (file && text.size() < kLimit && !std::feof(file) && !std::ferror(file)) {
    text.append(block, std::fread(block, 1, sizeof block, file));
  }
  const int error = !file || std::ferror(file) ? errno : 0;
  if (file) std::fclose(file);
  if (error) {
    fail("init", "Cannot read '", path.value, "', which ", path.name,
         " names: ", std::strerror(error), ".");
  }
  return text;
}

/// The parser and the system would each stop there, and ignore the rest.
bool has_null(const std::string& text) { return text.find('\0') != std::string::npos; }

/// A variable holds a JSON list with an entry for each rank, or the path of one.
Json list_of_ranks(const Variable& source) {
  const std::string text = source.value.front() == '[' ? source.value : contents(source);
  if (has_null(text)) {
    fail("init", source.name, " ('", source.value, "') is not valid JSON: it has a null byte.");
  }
  Json list;
  try {
    list = Json::parse(text);
  } catch (const Json::exception& error) {
    fail("init", source.name, " ('", source.value, "') is not valid JSON: ", error.what());
  }
  if (!list.is_array() || list.empty()) {
    fail("init", source.name, " ('", source.value, "') must be a list with an entry per rank.");
  }
  return list;
}

/// A string or a list of them.
std::optional<std::vector<std::string>> strings(const Json& entry) {
  if (!entry.is_string() && !entry.is_array()) return std::nullopt;
  std::vector<std::string> result;
  for (const Json& item : entry) {  // A string yields itself.
    if (!item.is_string() || has_null(item.get<std::string>())) return std::nullopt;
    result.push_back(item.get<std::string>());
  }
  return result;
}

bool read_ring(Config& config) {
  const Variable hostfile{"MLX_HOSTFILE"};
  if (!hostfile) return false;
  config.rank = Variable{"MLX_RANK"}.required_number(config);
  for (const Json& entry : list_of_ranks(hostfile)) {
    const auto addresses = strings(entry);
    if (!addresses) {
      fail("init", "Entry ", config.addresses.size(), " of MLX_HOSTFILE ('", hostfile.value,
           "') must be a list of \"ip:port\".");
    }
    config.addresses.push_back(*addresses);
  }
  config.size = static_cast<int>(config.addresses.size());
  return true;
}

void read_devices(Config& config, const Variable& source) {
  const Json matrix = list_of_ranks(source);
  config.size = static_cast<int>(matrix.size());
  for (int row = 0; row < config.size; ++row) {
    if (!matrix[row].is_array() || matrix[row].size() != matrix.size()) {
      fail("init", "Row ", row, " of ", source.name, " must be a list of ", config.size, ".");
    }
    for (int column = 0; column < config.size; ++column) {
      if (matrix[row][column].is_null()) continue;
      const auto names = strings(matrix[row][column]);
      if (!names) {
        fail("init", "Entry ", column, " of row ", row, " of ", source.name,
             " must be null, a device's name or a list of names.");
      }
      if (row != config.rank) continue;
      for (const std::string& name : *names) {
        if (std::ranges::count(config.devices, name) == 0) config.devices.push_back(name);
      }
    }
  }
}

bool read_jaccl(Config& config) {
  const Variable coordinator{"JACCL_COORDINATOR", "MLX_JACCL_COORDINATOR"};
  if (!coordinator) return false;
  config.coordinator = coordinator.value;
  config.rank = Variable{"JACCL_RANK", "MLX_RANK"}.required_number(config);
  if (Variable{"JACCL_RING", "MLX_JACCL_RING"}.is_on()) config.backend = "jaccl-ring";
  const Variable devices{"JACCL_IBV_DEVICES", "MLX_IBV_DEVICES"};
  if (const Variable size{"MLX_WORLD_SIZE"}; size && !devices) {
    config.size = size.number<int>();
  } else {
    devices.required(config);
    read_devices(config, devices);
  }
  return true;
}

bool read_nccl(Config& config) {
  const Variable host{"NCCL_HOST_IP"};
  if (!host) return false;
  config.rank = Variable{"MLX_RANK"}.required_number(config);
  config.size = Variable{"MLX_WORLD_SIZE"}.required_number(config);
  config.coordinator = cat(host.value, ":", Variable{"NCCL_PORT"}.required_number(config));
  return true;
}

bool read_mpi(Config&) { return static_cast<bool>(Variable{"OMPI_COMM_WORLD_SIZE"}); }

void read_settings(Config& config) {
  config.secret = Variable{"BRAZEN_JOB_SECRET"}.value;
  if (const Variable seconds{"BRAZEN_COMM_STARTUP_TIMEOUT"}) {
    config.startup_timeout = seconds.number<double>();
  }
  if (const Variable seconds{"BRAZEN_COMM_TIMEOUT"}) config.timeout = seconds.number<double>();
  config.verbose = Variable{"BRAZEN_COMM_VERBOSE", "MLX_RING_VERBOSE"}.is_on();
}

}  // namespace

std::optional<Config> config_from_environment(std::string_view backend) {
  // mpirun may only be the means of starting another back end's ranks, so it comes last.
  constexpr std::pair<std::string_view, bool (*)(Config&)> kReaders[] = {{"jaccl", read_jaccl},
                                                                         {"jaccl-ring", read_jaccl},
                                                                         {"nccl", read_nccl},
                                                                         {"ring", read_ring},
                                                                         {"mpi", read_mpi}};
  for (const auto& [name, read] : kReaders) {
    Config config{.backend = std::string(name)};
    if ((backend != "any" && backend != name) || !read(config)) continue;
    read_settings(config);
    return config;
  }
  return std::nullopt;
}

}  // namespace brazen::comm
