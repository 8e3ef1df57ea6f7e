#include "io/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "brazen/mapping.h"

namespace brazen::io {
namespace {

using namespace std::string_view_literals;

// Programs load thousands of small files before they evaluate any, and descriptors would run out.
constexpr int64_t kSnapshotBytes = int64_t{256} << 10;
constexpr int64_t kCursorBytes = int64_t{64} << 10;

/// How a file that has the wrong name, or that a download left in its place, begins.
struct Signature {
  std::string_view start;  ///< In lower case.
  std::string_view description;
};
constexpr std::string_view kWebPage = "a web page, which a failed download may have left";
constexpr Signature kSignatures[] = {
    {"version https://git-lfs", "a Git LFS pointer. `git lfs pull` fetches the real file"},
    {"<!doctype", kWebPage},
    {"<html", kWebPage},
    {"<head", kWebPage},
    {"<?xml", "an XML document, which a failed download may have left"},
    {"{\"", "JSON text, which a failed download may have left"},
    {"gguf", "a GGUF file"},
    {"\x93numpy", "an npy file"},
    {"pk\x03\x04", "a zip archive, such as an npz file or a PyTorch checkpoint"},
    {"\x1f\x8b\x08", "compressed with gzip"},
};

/// A file's time stamp moves in ticks of a few milliseconds. A change within the tick of the last
/// one would go unseen, so a file that was written just now is not read until that tick is over.
void wait_for_next_tick(const timespec& modified) {
  constexpr timespec kNap{.tv_nsec = 1'000'000};
  constexpr int kLongestTick = 10;  // Naps.
  for (int naps = 0; naps <= kLongestTick; ++naps) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (now.tv_sec != modified.tv_sec || now.tv_nsec > modified.tv_nsec) return;
    nanosleep(&kNap, nullptr);
  }
}

/// A link may be gone by the time that a message names it, and its target may be named by a hash.
std::string with_target(const std::string& path) {
  std::error_code error;
  const std::string target = std::filesystem::canonical(path, error);
  return error || target == path ? quote(path) : cat(quote(path), " (", quote(target), ")");
}

}  // namespace

Source::Source(std::string_view op, const InputFile& file)
    : op_(op), path_(file.path), reader_(file.object) {
  if (reader_ != nullptr) {
    size_ = reader_->size();
  } else {
    open();
  }
}

void Source::open() {
  check_path(op_, path_);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) fail_system(op_, "open", path_);
  if (S_ISDIR(status.st_mode)) fail_system(op_, "read the folder", path_, EISDIR);
  if (!S_ISREG(status.st_mode)) reject("It is a pipe or a device, and not a regular file.");
  size_ = status.st_size;
  modified_ = status.st_mtim;
  if (size_ > kSnapshotBytes) {
    if (MappedFiles::is_on()) mapped_name_ = with_target(path_);
    return wait_for_next_tick(modified_);
  }
  snapshot_.resize(size_);
  read_from_descriptor(0, size_, snapshot_.data());
  descriptor_.reset();
}

void Source::require(uint64_t offset, uint64_t bytes, std::string_view what) const {
  const auto size = static_cast<uint64_t>(size_);
  if (offset <= size && bytes <= size - offset) return;
  reject("It is cut short, as by an unfinished download, or damaged: it has ", size, " bytes, and ",
         what, " needs ", bytes, " from byte ", offset, " on.");
}

void Source::read(int64_t offset, int64_t bytes, void* destination) const {
  require(offset, bytes, "its data");
  if (bytes == 0) return;
  if (reader_ != nullptr) {
    reader_->read(offset, bytes, destination);
  } else if (descriptor_) {
    read_from_descriptor(offset, bytes, destination);
  } else {
    std::memcpy(destination, snapshot_.data() + offset, bytes);
  }
}

void Source::read_from_descriptor(int64_t offset, int64_t bytes, void* destination) const {
  int64_t done = 0;
  while (done < bytes) {
    const ssize_t count = pread(descriptor_.get(), static_cast<std::byte*>(destination) + done,
                                bytes - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_system(op_, "read", path_);
    done += std::max<ssize_t>(count, 0);
  }
  // Afterwards, so that a change during the read shows too.
  if (done < bytes || has_changed()) reject_as_changed();
}

/// Replacing the file by renaming another over it leaves these bytes and their time stamp alone.
bool Source::has_changed() const {
  struct stat status{};
  return fstat(descriptor_.get(), &status) != 0 || status.st_size != size_ ||
         status.st_mtim.tv_sec != modified_.tv_sec || status.st_mtim.tv_nsec != modified_.tv_nsec;
}

void Source::reject_as_changed() const {
  reject("It has changed since it was opened. Load it again",
         mapped_name_.empty() ? ", or evaluate its arrays before anything writes to it." : ".");
}

std::shared_ptr<FileMapping> Source::mapping() const {
  if (mapped_name_.empty()) return nullptr;
  if (has_changed()) reject_as_changed();
  std::shared_ptr<FileMapping> mapping = mapping_.lock();
  if (!mapping) {
    mapping_ = mapping =
        FileMapping::create({descriptor_.get(), size_, mapped_name_,
                             [self = shared_from_this()] { return self->has_changed(); }});
  }
  return mapping;
}

std::string Source::read_string(uint64_t offset, uint64_t bytes, std::string_view what) const {
  require(offset, bytes, what);
  std::string text(bytes, '\0');
  read(static_cast<int64_t>(offset), std::ssize(text), text.data());
  return text;
}

void Source::require_magic(std::string_view magic, std::string_view format) const {
  const std::string start = read_string(0, std::min(size_, std::ssize(magic)), "its start");
  if (start.empty() || !magic.starts_with(start)) reject(describe_mismatch(format));
}

std::string Source::describe_mismatch(std::string_view format) const {
  if (size_ == 0) return "It is empty.";
  const std::string start = read_string(0, std::min<int64_t>(size_, 256), "its start");
  std::string lower = start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const std::string verdict = cat("It is not in the ", format, " format: it ");
  for (const Signature& row : kSignatures) {
    if (lower.starts_with(row.start)) return cat(verdict, "is ", row.description, ".");
  }
  // The upper half of a header's length, and then the header.
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) {
    return verdict + "is a safetensors file.";
  }
  return cat(verdict, "starts with ", quote(start.substr(0, 32)), ".");
}

SharedSource open_or_invalid_argument(std::string_view op, const InputFile& file) {
  try {
    return std::make_shared<const Source>(op, file);
  } catch (const std::system_error& error) {
    throw std::invalid_argument(error.what());
  }
}

void Cursor::require(uint64_t count, uint64_t item_bytes) const {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &bytes)) bytes = UINT64_MAX;
  source_.require(position_, bytes, what_);
}

void Cursor::read(void* destination, int64_t bytes) {
  require(bytes);
  auto* next = static_cast<char*>(destination);
  while (bytes > 0) {
    if (taken_ == buffer_.size()) {
      const int64_t ahead = std::min(kCursorBytes, source_.size() - position_);
      buffer_ = source_.read_string(position_, ahead, what_);
      taken_ = 0;
    }
    const auto count = static_cast<int64_t>(buffer_.copy(next, bytes, taken_));
    next += count;
    taken_ += count;
    position_ += count;
    bytes -= count;
  }
}

std::string Cursor::read_string(uint64_t bytes) {
  require(bytes);
  std::string text(bytes, '\0');
  read(text.data(), std::ssize(text));
  return text;
}

void require_disjoint(const Source& source, std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent& extent) { return extent.bytes == 0; });
  std::ranges::sort(extents, {}, &Extent::offset);
  for (size_t i = 1; i < extents.size(); ++i) {
    const Extent& before = extents[i - 1];
    if (extents[i].offset - before.offset < before.bytes) {
      source.reject("The data of ", quote(before.name), " and ", quote(extents[i].name),
                    " overlap.");
    }
  }
}

}  // namespace brazen::io
