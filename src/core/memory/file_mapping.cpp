#include "core/memory/file_mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <tuple>
#include <vector>

#include "brazen/mapping.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/system/fork.h"
#include "core/system/system.h"

namespace brazen {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// MADV_POPULATE_READ and MADV_COLLAPSE, which older C libraries do not name.
constexpr int kPopulateRead = 22, kCollapse = 25;
constexpr off_t kPastAnyEnd = off_t{1} << 60;

constinit thread_local int open_scopes = 0;

constinit std::atomic<int64_t> bytes_in_files{0}, bytes_in_arrays{0};
constinit std::atomic<int> readers{0};

/// Nothing reads a mapping while it holds this, so the handler of a fault may take it.
constinit std::mutex mappings_lock;
const RegisterForkHandlers kFork(ForkRank::file_mappings, mappings_lock);

int64_t page_size() { return sysconf(_SC_PAGESIZE); }

}  // namespace

/// All that exist.
struct Mappings {
  static std::vector<FileMapping*>& all() {
    static auto& list = *new std::vector<FileMapping*>;  // Arrays may outlive static destructors.
    return list;
  }

  static FileMapping* holding(const void* address) {
    const auto found = std::ranges::find_if(all(), [&](const FileMapping* each) {
      return !std::less<>()(address, each->data_) &&
             std::less<>()(address, each->data_ + each->file_.bytes);
    });
    return found != all().end() ? *found : nullptr;
  }

  [[noreturn]] static void end_process(const FileMapping& cause) {
    [[maybe_unused]] const ssize_t written =
        write(STDERR_FILENO, cause.last_words_.data(), cause.last_words_.size());
    _exit(EXIT_FAILURE);
  }

  static void check() {
    if (bytes_in_files == 0) return;
    const std::lock_guard guard(mappings_lock);
    for (FileMapping* each : all()) {
      if (each->is_revoked_ || !each->file_.has_changed()) continue;
      each->is_revoked_ = true;
      if (readers > 0 || mmap(each->data_, each->file_.bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED,
                              each->file_.descriptor, kPastAnyEnd) == MAP_FAILED) {
        end_process(*each);
      }
    }
  }

  static inline struct sigaction earlier_action;

  static void on_bus_error(int number, siginfo_t* info, void* context) {
    const bool is_fault = info->si_code > 0;
    // A handler that came later, such as Python's faulthandler, passes it on without the address.
    if (is_fault || (info->si_code == SI_TKILL && info->si_pid == getpid())) {
      const std::lock_guard guard(mappings_lock);
      for (const FileMapping* each : all()) {
        if (is_fault ? each == holding(info->si_addr) : each->file_.has_changed()) {
          end_process(*each);
        }
      }
    }
    if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
      return earlier_action.sa_sigaction(number, info, context);
    }
    if (earlier_action.sa_handler == SIG_IGN && !is_fault) return;
    if (earlier_action.sa_handler != SIG_IGN && earlier_action.sa_handler != SIG_DFL) {
      return earlier_action.sa_handler(number);
    }
    std::ignore = std::signal(number, SIG_DFL);
    std::ignore = std::raise(number);
  }

  static void add(FileMapping& mapping) {
    const std::lock_guard guard(mappings_lock);
    static constinit bool has_handler = false;
    if (!std::exchange(has_handler, true)) {
      struct sigaction action{};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
      sigaction(SIGBUS, &action, &earlier_action);
    }
    all().push_back(&mapping);
    bytes_in_files += mapping.file_.bytes;
  }

  static void remove(FileMapping& mapping) {
    const std::lock_guard guard(mappings_lock);
    if (std::erase(all(), &mapping) > 0) bytes_in_files -= mapping.file_.bytes;
  }
};

FileMapping::FileMapping(File file)
    : file_(std::move(file)),
      last_words_(cat("\nbrazen: The run cannot go on, since it uses arrays that are mapped from ",
                      file_.name, ", and that file has been cut short or changed in place, or ",
                      "cannot be read. To replace a file that is in use, rename another over it. ",
                      "With BRAZEN_MMAP=0, arrays are copied to memory.\n")) {}

std::shared_ptr<FileMapping> FileMapping::create(File file) {
  std::shared_ptr<FileMapping> mapping(new FileMapping(std::move(file)));
  return mapping->map() ? mapping : nullptr;
}

bool FileMapping::map() {
  // A huge page needs its address aligned as its offset is. What is left over reads as zeros.
  reserved_bytes_ = round_up(file_.bytes, kHugePage) + 2 * kHugePage;
  void* reserved = mmap(nullptr, reserved_bytes_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) return false;
  reserved_ = static_cast<std::byte*>(reserved);
  const auto address = reinterpret_cast<int64_t>(reserved);
  data_ = reserved_ + (round_up(address, kHugePage) - address);
  if (mmap(data_, file_.bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file_.descriptor, 0) ==
      MAP_FAILED) {
    return false;
  }
  fits_in_memory_ = bytes_in_files + file_.bytes <= usable_memory() / 10 * 8;
  // Each fault then reads megabytes, which would crowd out what a larger model keeps using.
  if (fits_in_memory_) madvise(data_, file_.bytes, MADV_HUGEPAGE);
  Mappings::add(*this);
  return true;
}

FileMapping::~FileMapping() {
  Mappings::remove(*this);
  if (reserved_ != nullptr) munmap(reserved_, reserved_bytes_);
}

void FileMapping::count(int64_t bytes) const {
  bytes_in_arrays += bytes;
  if (fits_in_memory_) count_mapped_as_active(bytes);
}

Buffer FileMapping::range(int64_t offset, int64_t bytes) {
  Buffer buffer = Buffer::borrow(data_ + offset, bytes, [self = shared_from_this(), offset, bytes] {
    self->count(-bytes);
    // So that an array which was only converted does not stay in the resident set.
    const int64_t first = round_up(offset, page_size());
    const int64_t end = (offset + bytes) / page_size() * page_size();
    if (first < end) madvise(self->data_ + first, end - first, MADV_DONTNEED);
  });
  count(bytes);
  return buffer;
}

void FileMapping::populate(int64_t offset, int64_t bytes) const {
  if (!fits_in_memory_) return;
  const int64_t before = offset % page_size();
  // If this fails, the first use reads the pages, or finds out why it cannot.
  madvise(data_ + offset - before, before + bytes, kPopulateRead);
  // Small pages slow decoding by a tenth or more. Some systems can join those that are cached.
  const int64_t last = std::min(offset + bytes, file_.bytes - kHugePage);
  for (int64_t page = round_up(offset, kHugePage); page < last; page += kHugePage) {
    madvise(data_ + page, kHugePage, kCollapse);
  }
}

bool is_mapped(const Buffer& buffer) {
  if (!buffer || !buffer.is_borrowed() || bytes_in_files == 0) return false;
  const std::lock_guard guard(mappings_lock);
  return Mappings::holding(buffer.data()) != nullptr;
}

ReadingScope::ReadingScope() {
  Mappings::check();
  ++readers;
}

ReadingScope::~ReadingScope() {
  Mappings::check();
  --readers;
}

void check_before_reading(const Buffer& buffer) {
  if (bytes_in_files == 0) return;
  const bool is_in_file = is_mapped(buffer);
  if (is_in_file || readers > 0) Mappings::check();
  // A system call that is given a lost page would only say that the address is bad.
  if (is_in_file) *static_cast<const volatile std::byte*>(buffer.data());
}

MappedFiles::MappedFiles() { ++open_scopes; }
MappedFiles::~MappedFiles() { --open_scopes; }

bool MappedFiles::is_on() {
  const char* setting = std::getenv("BRAZEN_MMAP");
  return open_scopes > 0 && (setting == nullptr || std::string_view(setting) != "0");
}

int64_t get_mapped_memory() { return bytes_in_arrays; }

}  // namespace brazen
