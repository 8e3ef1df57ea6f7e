// Sends a file from one rank to all, in the memory of three chunks: one is read while the one
// before it is broadcast and the one before that is written. Each rank's copy, DIR/NAME, appears
// whole or not at all.

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <future>
#include <random>
#include <vector>

#include "common.h"

namespace {

namespace fs = std::filesystem;
using brazen::comm::Group;
using Chunk = std::vector<char>;

[[noreturn]] void fail_on(const std::string& action, const fs::path& path, int error = errno) {
  throw std::runtime_error("cannot " + action + " '" + path.string() +
                           "': " + std::strerror(error));
}

/// Runs `step`. If it throws on any rank, it throws on all, with the first such rank's reason.
template <class Step>
void together(const Group& group, const Step& step) {
  std::array<char, 1024> reason{};
  int32_t failed = group.size();
  try {
    step();
  } catch (const std::exception& error) {
    std::snprintf(reason.data(), reason.size(), "Rank %d: %s.", group.rank(), error.what());
    failed = group.rank();
  }
  group.all_min(&failed, &failed, sizeof failed, brazen::int32);
  if (failed == group.size()) return;
  group.broadcast(reason.data(), reason.size(), failed);
  throw std::runtime_error(reason.data());
}

/// FNV-1a over 64-bit words, folded so that high bits count too. It detects damage, not forgery.
uint64_t add_to_checksum(uint64_t sum, const Chunk& chunk) {
  for (size_t at = 0; at < chunk.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, &chunk[at], std::min<size_t>(8, chunk.size() - at));
    sum = (sum ^ word) * 0x100000001b3;
    sum ^= sum >> 32;
  }
  return sum;
}

struct File {
  ~File() {
    if (fd >= 0) close(fd);
  }
  fs::path path;
  int fd = -1;
  uint64_t checksum = 0xcbf29ce484222325;
};

/// What the sender tells the others first.
struct Header {
  uint64_t bytes, chunk_bytes, mode;
  /// These recognize the source from another rank, or another machine that mounts it.
  uint64_t inode, changed_seconds, changed_nanoseconds;
  char name[256];

  bool is_source(const struct stat& file) const {
    return file.st_ino == inode && file.st_size == bytes &&
           file.st_ctim.tv_sec == changed_seconds && file.st_ctim.tv_nsec == changed_nanoseconds;
  }
};

struct Source : File {
  void open_file(const fs::path& from, Header& header) {
    path = from;
    struct stat status;
    fd = open(path.c_str(), O_RDONLY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) != 0) fail_on("read", path);
    if (!S_ISREG(status.st_mode)) {
      throw std::runtime_error("'" + path.string() + "' is not a regular file");
    }
    header.bytes = status.st_size;
    header.mode = status.st_mode & 0777;
    header.inode = status.st_ino;
    header.changed_seconds = status.st_ctim.tv_sec;
    header.changed_nanoseconds = status.st_ctim.tv_nsec;
    path.filename().string().copy(header.name, sizeof header.name - 1);
  }

  void read_chunk(Chunk& chunk) {
    for (size_t at = 0; at < chunk.size();) {
      const ssize_t count = read(fd, &chunk[at], chunk.size() - at);
      if (count <= 0) fail_on("read", path, count == 0 ? ENODATA : errno);
      at += count;
    }
    checksum = add_to_checksum(checksum, chunk);
  }

  /// Otherwise the copies could mix two versions, and their checksums would still match.
  void check_unchanged(const Header& header) const {
    char extra;
    struct stat status;
    if (read(fd, &extra, 1) == 0 && fstat(fd, &status) == 0 && header.is_source(status)) return;
    throw std::runtime_error("'" + path.string() + "' changed while it was read");
  }
};

/// The unfinished copy, which a signal must not leave behind.
char partial[PATH_MAX];

void remove_partial_and_die(int signal) {
  unlink(partial);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Written under a name of its own and then renamed, so ranks may share a directory. A pipe or a
/// device that has the name is written to directly.
struct Copy : File {
  ~Copy() { unlink(partial); }

  void create(const fs::path& directory, const Header& header) {
    path = directory / fs::path(header.name).filename();
    struct stat status;
    const bool exists = stat(path.c_str(), &status) == 0;
    if (exists && header.is_source(status)) return;
    if (exists && !S_ISREG(status.st_mode)) {
      std::signal(SIGPIPE, SIG_IGN);
      fd = open(path.c_str(), O_WRONLY);
      if (fd < 0) fail_on("write", path);
      return;
    }
    std::error_code error;
    fs::create_directories(directory, error);
    if (error) fail_on("make", directory, error.value());
    std::random_device random;
    std::snprintf(partial, sizeof partial, "%s/.partial-%x%x", directory.c_str(), random(),
                  random());
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) std::signal(signal, remove_partial_and_die);
    fd = open(partial, O_WRONLY | O_CREAT | O_EXCL, header.mode);
    if (fd < 0) fail_on("write in", directory);
  }

  void write_chunk(const Chunk& chunk) {
    checksum = add_to_checksum(checksum, chunk);
    for (size_t at = 0; fd >= 0 && at < chunk.size();) {
      const ssize_t count = write(fd, &chunk[at], chunk.size() - at);
      if (count < 0) fail_on("write", path);
      at += count;
    }
  }

  /// A file system may report a failed write only now. An older file gives way only to a copy
  /// that is on the disk.
  void flush() const {
    if (partial[0] == '\0') return;
    if ((fs::exists(path) && fsync(fd) != 0) || close(dup(fd)) != 0) fail_on("write", path);
  }

  void keep() const {
    if (partial[0] != '\0' && rename(partial, path.c_str()) != 0) fail_on("write", path);
  }
};

void transfer(const Group& group, int sender, const Header& header, Source& source, Copy& copy) {
  const uint64_t chunks = (header.bytes + header.chunk_bytes - 1) / header.chunk_bytes;
  std::array<Chunk, 3> buffers;
  std::future<void> reading, writing;
  const auto prepare = [&](uint64_t index) {
    if (index >= chunks) return;
    Chunk& chunk = buffers[index % buffers.size()];
    chunk.resize(std::min(header.chunk_bytes, header.bytes - index * header.chunk_bytes));
    if (group.rank() != sender) return;
    reading = std::async(std::launch::async, [&] { source.read_chunk(chunk); });
  };
  const auto finish = [](std::future<void>& task) {
    if (task.valid()) task.get();
  };

  together(group, [&] {
    prepare(0);
    finish(reading);
  });
  for (uint64_t index = 0; index < chunks; ++index) {
    Chunk& chunk = buffers[index % buffers.size()];
    prepare(index + 1);
    group.broadcast(chunk.data(), chunk.size(), sender);
    together(group, [&] {
      finish(writing);
      writing = std::async(std::launch::async, [&] { copy.write_chunk(chunk); });
      finish(reading);
    });
  }
  together(group, [&] {
    finish(writing);
    if (group.rank() == sender) source.check_unchanged(header);
  });
}

void broadcast_file(const Options& options) {
  if (!options.has('f')) throw UsageError("Name the file with -f.");
  Header header{.chunk_bytes = options.number('c', 4 << 20, 1, 1 << 30)};
  const Group group = brazen::comm::init();
  const auto sender = static_cast<int>(options.number('s', 0, 0, group.size() - 1));
  const double start = seconds();

  Source source;
  Copy copy;
  together(group, [&] {
    if (group.rank() == sender) source.open_file(options.text('f'), header);
  });
  group.broadcast(&header, sizeof header, sender);
  together(group, [&] { copy.create(options.text('o', "."), header); });
  transfer(group, sender, header, source, copy);
  group.broadcast(&source.checksum, sizeof source.checksum, sender);
  together(group, [&] {
    if (copy.checksum != source.checksum) throw std::runtime_error("the checksum does not match");
    copy.flush();
  });
  together(group, [&] { copy.keep(); });

  if (options.has('v')) {
    std::printf("Rank %d %s %s\n", group.rank(), copy.fd >= 0 ? "wrote" : "already has",
                copy.path.c_str());
  }
  if (group.rank() != sender) return;
  std::printf("Sent %" PRIu64 " bytes to %d ranks at %.1f MB/s, checksum %016" PRIx64 "\n",
              header.bytes, group.size(), header.bytes / (seconds() - start) / 1e6, copy.checksum);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "f:s:o:c:v",
                     "file_broadcast -f FILE [-s RANK] [-o DIR] [-c BYTES] [-v]", broadcast_file);
}
