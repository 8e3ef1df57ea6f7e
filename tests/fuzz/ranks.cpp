// The lists of addresses and devices that a rank reads from its environment. It stops where a
// connection would begin, so no name is looked up and no socket is made.

#include <sys/mman.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "brazen/comm.h"
#include "comm/bootstrap/socket.h"
#include "harness.h"

using namespace brazen;
using namespace brazen::fuzz;

namespace {

/// The path of a file in memory that holds `text`.
std::string file_with(std::string_view text) {
  static const int file = memfd_create("ranks", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, text.data(), text.size(), 0) == std::ssize(text),
          "the file is written");
  return "/proc/self/fd/" + std::to_string(file);
}

}  // namespace

/// The first byte picks the back end and where the list is. The rest of its line is the rank.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  const size_t line = input.find('\n', 1);
  if (line == std::string::npos) return 0;
  const bool is_ring = (data[0] & 2) == 0, is_in_file = (data[0] & 1) == 0;
  std::string list = input.substr(line + 1);
  // Any other value would be taken for a path.
  if (!is_in_file && !list.starts_with('[')) return 0;
  if (!is_in_file) list.resize(std::strlen(list.c_str()));

  setenv("MLX_RANK", input.substr(1, line - 1).c_str(), 1);
  setenv("MLX_JACCL_COORDINATOR", "127.0.0.1:1", 1);
  setenv(is_ring ? "MLX_HOSTFILE" : "MLX_IBV_DEVICES",
         (is_in_file ? file_with(list) : list).c_str(), 1);
  const auto config = unless_refused(
      [&] {
        comm::Config read = *comm::config_from_environment(is_ring ? "ring" : "jaccl");
        for (const auto& addresses : read.addresses) {
          for (const std::string& address : addresses) comm::check_address(address, 0);
        }
        return read;
      },
      "[init]");
  if (!config) return 0;

  const auto is_whole = [](const std::string& text) { return text.find('\0') == text.npos; };
  require(is_whole(list), "the parser did not stop early");
  require(config->size == std::ssize(nlohmann::json::parse(list)), "each entry is a rank");
  require(std::ranges::all_of(config->devices, is_whole), "the system sees all of a device's name");
  for (const auto& addresses : config->addresses) {
    require(std::ranges::all_of(addresses, is_whole), "the system sees all of an address");
  }
  return 0;
}
