#include "comm/bootstrap/secret.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "comm/bootstrap/handshake.h"
#include "comm/bootstrap/socket.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShortestSecret = 16;

std::string or_empty(const char* text) { return text ? text : ""; }

std::string contents(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

fs::path home() {
  if (fs::path named = or_empty(std::getenv("HOME")); named.is_absolute()) return named;
  const passwd* user = getpwuid(geteuid());
  if (!user) throw Failure("This user has no home folder for a secret. Set BRAZEN_JOB_SECRET.");
  return user->pw_dir;
}

fs::path secret_path() {
  const fs::path named = or_empty(std::getenv("XDG_CONFIG_HOME"));
  return (named.is_absolute() ? named : home() / ".config") / "brazen/secret";
}

[[noreturn]] void refuse(const fs::path& path, const std::string& reason) {
  throw Failure("Cannot use ", path.string(), " as the job's secret: ", reason,
                ". Put that right, or set BRAZEN_JOB_SECRET.");
}

/// Ranks may do this at once, also over NFS. The file appears whole, and the first one stays.
void create(const fs::path& path) {
  std::error_code ignored;  // The next step gives the reason.
  fs::create_directories(path.parent_path(), ignored);
  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));  // Only its owner may read it.
  if (!file) refuse(path, std::strerror(errno));
  const Key words = random_key();
  const bool made = dprintf(file.fd(), "%016" PRIx64 "%016" PRIx64 "\n", words[0], words[1]) > 0 &&
                    fsync(file.fd()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const int error = errno;
  unlink(draft.c_str());
  if (!made && error != EEXIST) refuse(path, std::strerror(error));
}

std::string users_secret() {
  const fs::path path = secret_path();
  if (access(path.c_str(), F_OK) != 0) create(path);
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) refuse(path, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) refuse(path, "it is not a file");
  if (status.st_uid != geteuid()) refuse(path, "it belongs to another user");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(path, "other users have access to it, which `chmod 600` ends");
  }
  // An editor may add a byte order mark or change the line end.
  std::string text = contents(path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.size() < kShortestSecret) {
    refuse(path, cat("it has fewer than ", kShortestSecret, " characters"));
  }
  return text;
}

/// Otherwise the program chose its own rank, perhaps from arguments that differ for each.
bool was_started_as_rank() {
  std::ifstream variables("/proc/self/environ");
  for (std::string entry; std::getline(variables, entry, '\0');) {
    if (entry.starts_with("MLX_RANK=") || entry.starts_with("JACCL_RANK=")) return true;
  }
  return false;
}

/// The folder, the program and its arguments, without what hosts often spell in their own way.
std::string command() {
  std::error_code ignored;
  const fs::path folder = fs::current_path(ignored);
  const fs::path from_home = folder.lexically_relative(fs::weakly_canonical(home(), ignored));
  const bool is_at_home = !from_home.empty() && *from_home.begin() != "..";
  const std::string words = contents("/proc/self/cmdline");
  const size_t first_end = std::min(words.find('\0'), words.size());
  // An interpreter has many names, such as python and python3, and its arguments name the program.
  const std::string name = fs::path(words.substr(0, first_end)).filename();
  return cat((is_at_home ? from_home : folder).string(), "\n",
             name.starts_with("python") ? "" : name, words.substr(first_end));
}

}  // namespace

std::string default_secret(const Config& config) {
  std::string secret = users_secret();
  for (const char* job :
       {std::getenv("SLURM_JOB_ID"), std::getenv("PBS_JOBID"), std::getenv("LSB_JOBID")}) {
    secret += cat("\n", or_empty(job));
  }
  for (const auto& addresses : config.addresses) {
    for (const std::string& address : addresses) secret += cat("\n", address);
  }
  return was_started_as_rank() ? cat(secret, "\n", command()) : secret;
}

std::string default_secret_advice() {
  return cat("Give all ranks one BRAZEN_JOB_SECRET. Without it, they must have the same ",
             secret_path().string(), ", command, folder, hostfile and scheduler's job.");
}

}  // namespace brazen::comm
