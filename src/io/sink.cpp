#include "io/sink.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>

#include "brazen/storage.h"
#include "core/memory/file_mapping.h"
#include "core/runtime/engine.h"

namespace brazen::io {
namespace {

constexpr int64_t kBufferBytes = int64_t{1} << 20;
// Between two writes of this size the host can interrupt.
constexpr int64_t kWriteBytes = int64_t{64} << 20;
constexpr int kMostLinks = 40;  // As many as Linux follows.

constinit std::atomic<uint64_t> temporary_count{0};

/// The part of a path up to and with its last slash, which is empty for a bare name.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Unlike realpath, this also follows a link to a file that does not exist yet.
std::string follow_links(std::string path) {
  for (int links = 0; links < kMostLinks; ++links) {
    std::string link(PATH_MAX, '\0');
    const ssize_t length = readlink(path.c_str(), link.data(), link.size());
    if (length <= 0) break;
    link.resize(length);
    path = link.starts_with('/') ? link : folder_of(path).append(link);
  }
  return path;
}

/// Tries names beside `target` until `create` makes one, and gives it, or else nothing and errno.
std::string claim_name(const std::string& target, const std::function<bool(const char*)>& create) {
  while (true) {
    // A short name of its own, since the target's may be as long as names can be.
    std::string name = cat(folder_of(target), ".brazen-", getpid(), "-", ++temporary_count, ".tmp");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return {};
  }
}

int open_unnamed(const std::string& target, mode_t mode) {
  return ::open((folder_of(target) + ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
}

std::string give_name(const std::string& target, int unnamed) {
  const std::string link = cat("/proc/self/fd/", unnamed);
  return claim_name(target, [&](const char* name) {
    return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  });
}

/// Tries it with an empty file, since it takes /proc, hard links and a security policy's consent.
bool can_name_later(const std::string& target) {
  Descriptor trial;
  trial.reset(open_unnamed(target, 0600));
  const std::string name = trial ? give_name(target, trial.get()) : "";
  return !name.empty() && unlink(name.c_str()) == 0;
}

}  // namespace

Sink::Sink(std::string_view op, const OutputFile& file, std::string_view extension)
    : op_(op), path_(file.path), writer_(file.object) {
  if (writer_ != nullptr) return;
  if (!path_.ends_with(extension)) path_ += extension;
  open();
}

Sink::~Sink() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Sink::open() {
  check_path(op_, path_);
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) fail_system(op_, "write", path_);
  if (exists && !S_ISREG(existing.st_mode)) {
    wait_for([&] {
      descriptor_.reset(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
      return descriptor_.get();
    });
    return;
  }
  // Renaming asks only for the folder's permission, and so would replace a read-only file.
  if (exists && faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) {
    fail_system(op_, "write", path_);
  }

  target_ = follow_links(path_);
  const mode_t mode = exists ? 0600 : 0666;
  if (can_name_later(target_)) {
    descriptor_.reset(open_unnamed(target_, mode));
  } else {
    temporary_ = claim_name(target_, [&](const char* name) {
      descriptor_.reset(::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      return static_cast<bool>(descriptor_);
    });
  }
  if (!descriptor_) fail_system(op_, "write", path_);
  if (exists) {
    // Only root may keep the owner, and some file systems have no permissions at all. The group's
    // permissions must not pass to another group.
    const int file = descriptor_.get();
    const bool same_group = fchown(file, existing.st_uid, existing.st_gid) == 0 ||
                            fchown(file, static_cast<uid_t>(-1), existing.st_gid) == 0;
    fchmod(file, existing.st_mode & (same_group ? 0777 : 0707));
  }
}

void Sink::write(const void* data, int64_t bytes) {
  if (bytes == 0) return;
  if (std::ssize(buffer_) + bytes > kBufferBytes) flush();
  if (bytes > kBufferBytes) {
    write_through(data, bytes);
  } else {
    buffer_.append(static_cast<const char*>(data), bytes);
  }
  position_ += bytes;
}

void Sink::write_elements(const array& a) {
  const Tensor elements = row_major_elements(a);
  const ReadingScope reading;
  write(elements.data, elements.nbytes());
}

void Sink::pad_to(int64_t alignment) {
  write(std::string(round_up(position_, alignment) - position_, '\0'));
}

void Sink::flush() {
  if (!buffer_.empty()) write_through(buffer_.data(), std::ssize(buffer_));
  buffer_.clear();
}

void Sink::write_through(const void* data, int64_t bytes) {
  if (writer_ != nullptr) return writer_->write(data, bytes);
  for (int64_t done = 0; done < bytes;) {
    done += wait_for([&] {
      return ::write(descriptor_.get(), static_cast<const std::byte*>(data) + done,
                     std::min(bytes - done, kWriteBytes));
    });
  }
}

int64_t Sink::wait_for(const std::function<int64_t()>& call) const {
  int64_t result = -1;
  while (result < 0) {
    wait_outside_host([&] {
      result = call();
      if (result < 0 && errno != EINTR) fail_system(op_, "write", path_);
    });
  }
  return result;
}

void Sink::commit() {
  flush();
  if (target_.empty()) return;
  // EINVAL is a file system that has nothing to flush to.
  wait_for([&] { return fsync(descriptor_.get()) == 0 || errno == EINVAL ? 0 : -1; });
  // A link cannot replace a file, so the new one has a temporary name for a moment.
  if (temporary_.empty()) temporary_ = give_name(target_, descriptor_.get());
  if (temporary_.empty() || !descriptor_.reset() ||
      std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_system(op_, "write", path_);
  }
  temporary_.clear();
  // This makes the new name last. If it fails, a crash still leaves one of the two files whole.
  descriptor_.reset(::open((folder_of(target_) + ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor_) fsync(descriptor_.get());
}

Tensor row_major_elements(const array& a) {
  // `data` would leave each of a GPU's arrays with a copy on the host.
  if (device_of(a) == DeviceType::cpu && is_row_major(a.shape(), a.strides())) {
    return Tensor::wrap(a.data(), a.shape(), a.dtype());
  }
  Tensor elements = Tensor::empty(a.shape(), a.dtype());
  a.copy_elements(elements.data, a.dtype());
  return elements;
}

}  // namespace brazen::io
