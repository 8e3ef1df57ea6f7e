// An entry is a digest of its name and contents, the kernel's symbol, a newline, and the cubin.

#include "cuda/launch/cubin_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "core/error.h"

namespace brazen::cuda {
namespace {

constexpr size_t kDigestLength = 32;
constexpr off_t kMaxEntryBytes = off_t{64} << 20;

/// 128-bit FNV-1a, in hexadecimal. It guards against accidents; the file's owner guards against
/// forgery.
std::string digest(std::string_view bytes) {
  constexpr __uint128_t kPrime = (__uint128_t{1} << 88) + 0x13b;
  __uint128_t hash = (__uint128_t{0x6c62272e07bb0142} << 64) + 0x62b821756295c58d;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * kPrime;
  std::string text(kDigestLength, 0);
  for (char& digit : text) {
    digit = "0123456789abcdef"[static_cast<int>(hash % 16)];
    hash /= 16;
  }
  return text;
}

std::string cache_folder() {
  for (const auto& [variable, below] : {std::pair{"BRAZEN_CACHE_DIR", "/kernels"},
                                        {"XDG_CACHE_HOME", "/brazen/kernels"},
                                        {"HOME", "/.cache/brazen/kernels"}}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != 0) {
      return cat(root, below);
    }
  }
  return {};
}

/// Empty unless it is a plain file of this user's.
std::string read_own_file(const std::string& path) {
  // Opening a pipe must not wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  struct stat status = {};
  std::string bytes;
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
      status.st_size <= kMaxEntryBytes) {
    bytes.resize(status.st_size);
    if (::read(file, bytes.data(), bytes.size()) != status.st_size) bytes.clear();
  }
  close(file);
  return bytes;
}

}  // namespace

CubinCache::CubinCache() : folder_(cache_folder()) {}

std::optional<Cubin> CubinCache::read(std::string_view input) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = digest(input);
  const std::string entry = read_own_file(cat(folder_, "/", name));
  if (entry.size() <= kDigestLength) return std::nullopt;
  const std::string contents = entry.substr(kDigestLength);
  if (!entry.starts_with(digest(name + contents))) return std::nullopt;
  const size_t end_of_symbol = contents.find('\n');
  return Cubin{contents.substr(0, end_of_symbol), contents.substr(end_of_symbol + 1)};
}

void CubinCache::write(std::string_view input, const Cubin& cubin) const {
  if (folder_.empty()) return;
  const std::string name = digest(input);
  const std::string path = cat(folder_, "/", name);
  for (size_t end = path.find('/', 1); end != path.npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
  std::string temporary = path + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  const std::string contents = cat(cubin.symbol, "\n", cubin.image);
  const std::string entry = digest(name + contents) + contents;
  const bool whole = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !whole || std::rename(temporary.c_str(), path.c_str()) != 0) {
    unlink(temporary.c_str());
  }
}

}  // namespace brazen::cuda
