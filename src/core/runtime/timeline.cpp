#include "core/runtime/timeline.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "core/error.h"
#include "core/system/fork.h"

namespace brazen::timeline {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 16;

const char* requested_path() {
  static const char* const path = std::getenv("BRAZEN_TRACE");
  return path != nullptr && *path != 0 ? path : nullptr;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return result + '"';
}

std::string micros(int64_t nanoseconds) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.3f", static_cast<double>(nanoseconds) / 1000);
  return text;
}

/// After each write the file is a whole JSON list, so it opens however the process ends.
class File {
 public:
  File() {
    // Ranks and other children inherit the variable, and each needs a file of its own.
    if (!claim(requested_path()) &&
        (errno != EWOULDBLOCK || !claim(cat(requested_path(), ".", process_)))) {
      fail<std::runtime_error>("BRAZEN_TRACE", "Cannot write '", requested_path(),
                               "': ", std::strerror(errno), ".");
    }
    pending_ = cat(R"([{"ph":"M","name":"thread_name","pid":)", process_, R"(,"tid":)", kGpuTrack,
                   R"(,"args":{"name":"GPU"}})");
    write();
  }

  void add(std::string_view name, std::string_view detail, int64_t begin, int64_t end, int track) {
    const std::string event =
        cat(",\n", R"({"ph":"X","name":)", quoted(name), R"(,"pid":)", process_, R"(,"tid":)",
            track, R"(,"ts":)", micros(begin), R"(,"dur":)", micros(end - begin),
            R"(,"args":{"detail":)", quoted(detail), "}}");
    const std::lock_guard guard(lock_);
    pending_ += event;
    if (pending_.size() >= buffered_) write();
  }

  /// Other exit handlers may still record.
  void stop_buffering() {
    const std::lock_guard guard(lock_);
    buffered_ = 0;
    write();
  }

 private:
  bool claim(const std::string& path) {
    file_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (file_ < 0) return false;
    if (flock(file_, LOCK_EX | LOCK_NB) == 0 && ftruncate(file_, 0) == 0) return true;
    const int reason = errno;
    close(file_);
    errno = reason;
    return false;
  }

  /// A full disk ends the timeline, and not the program.
  void write() {
    constexpr std::string_view kEnd = "\n]\n";
    pending_ += kEnd;
    if (pwrite(file_, pending_.data(), pending_.size(), length_) == std::ssize(pending_)) {
      length_ += std::ssize(pending_) - std::ssize(kEnd);
    }
    pending_.clear();
  }

  const int process_ = getpid();
  std::mutex lock_;
  int file_ = -1;
  int64_t length_ = 0;
  size_t buffered_ = kBufferBytes;
  std::string pending_;
};

constinit std::mutex opening;
constinit File* file = nullptr;  // Never destroyed, since threads may outlive main.

// A child writes a file of its own.
const RegisterForkHandlers kFork(ForkRank::timeline, opening, {.child = [] { file = nullptr; }});

}  // namespace

bool is_on() { return requested_path() != nullptr; }

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void open() {
  [[maybe_unused]] static const int flushes = std::atexit([] {
    if (file != nullptr) file->stop_buffering();
  });
  const std::lock_guard guard(opening);
  if (file == nullptr) file = new File;
}

void record(std::string_view name, std::string_view detail, int64_t begin, int64_t end, int track) {
  if (file != nullptr) file->add(name, detail, begin, end, track == kThisThread ? gettid() : track);
}

}  // namespace brazen::timeline
