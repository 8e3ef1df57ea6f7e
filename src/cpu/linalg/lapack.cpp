#include "cpu/linalg/lapack.h"

#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "brazen/linalg.h"
#include "core/error.h"
#include "core/system/fork.h"
#include "system/shared_library.h"

namespace brazen::cpu::lapack {
namespace {

struct Setting {
  std::mutex mutex;
  std::string path;
};

Setting& suggested() {
  static Setting& setting = *new Setting;  // Never destroyed: another thread may outlive main.
  return setting;
}

struct Library {
  template <class Function = void>
  Function* find(std::string_view name) const {
    return shared.symbol(cat(prefix, name).c_str());
  }

  SharedLibrary shared;
  const char* prefix;
  /// These belong to OpenBLAS, and are null for any other library.
  int (*get_threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
  bool is_reentrant = true;
};

std::vector<std::string> candidates() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never sets a variable
  if (const char* chosen = std::getenv("BRAZEN_LAPACK"); chosen != nullptr && *chosen != 0) {
    return {chosen};
  }
  std::vector<std::string> paths = {"libopenblas.so.0", "liblapack.so.3"};
  const std::lock_guard lock(suggested().mutex);
  if (!suggested().path.empty()) paths.insert(paths.begin(), suggested().path);
  return paths;
}

Library open_library() {
  std::string reasons;
  for (const std::string& path : candidates()) {
    const SharedLibrary shared({path});
    if (!shared.is_open()) {
      reasons += cat(" ", shared.error(), ".");
      continue;
    }
    for (const char* prefix : {"scipy_", ""}) {
      Library found{shared, prefix};
      if (found.find("sgesdd_") == nullptr) continue;
      const auto config = found.find<const char*()>("openblas_get_config");
      if (config != nullptr &&
          std::string_view(config()).find("USE64BITINT") != std::string::npos) {
        break;
      }
      found.get_threads = found.find<int()>("openblas_get_num_threads");
      found.set_threads = found.find<void(int)>("openblas_set_num_threads");
      // Only its build on POSIX threads is sure to lock its buffers and to keep one thread count.
      const auto threading = found.find<int()>("openblas_get_parallel");
      found.is_reentrant = threading == nullptr || threading() == 1;
      return found;
    }
    reasons += cat(" ", path, " has no LAPACK with 32-bit integers.");
  }
  fail<std::runtime_error>("linalg",
                           "Found no LAPACK. Install the scipy-openblas32 package, or set ",
                           "BRAZEN_LAPACK to a library's path.", reasons);
}

/// Held by each session, and for good by the thread that ends the process.
std::recursive_mutex* in_use = new std::recursive_mutex;
const RegisterForkHandlers kFork(ForkRank::lapack,
                                 {.child = [] { in_use = new std::recursive_mutex; }});

const Library& library() {
  static const Library& opened = *[] {
    const auto* found = new Library(open_library());  // Never destroyed, like the setting.
    // This runs before OpenBLAS frees the buffers that another thread may be working in.
    std::atexit([] { in_use->lock(); });
    return found;
  }();
  return opened;
}

}  // namespace

Session::Session() : in_use_(*in_use) {
  if (library().get_threads == nullptr || library().set_threads == nullptr) return;
  threads_ = library().get_threads();
  if (threads_ > 1) library().set_threads(1);
}

Session::~Session() {
  if (threads_ > 1) library().set_threads(threads_);
}

bool Session::is_reentrant() { return library().is_reentrant; }

int checked_count(int64_t count) {
  if (count > INT32_MAX) {
    fail<std::runtime_error>("linalg", "The matrix is too large: LAPACK cannot count to ", count,
                             ".");
  }
  return static_cast<int>(count);
}

Routine::Routine(std::string_view name, Dtype dtype) : name_(name) {
  const std::string symbol = cat(dtype == float64     ? "d"
                                 : dtype == complex64 ? "c"
                                                      : "s",
                                 name, "_");
  function_ = library().find(symbol);
  if (function_ == nullptr) fail<std::runtime_error>("linalg", "This LAPACK lacks ", symbol, ".");
}

void Routine::reject(int argument) const {
  fail<std::runtime_error>("linalg", "LAPACK's ", name_, " rejected argument ", argument, ".");
}

}  // namespace brazen::cpu::lapack

void brazen::linalg::set_lapack_path(std::string path) {
  const std::lock_guard lock(cpu::lapack::suggested().mutex);
  cpu::lapack::suggested().path = std::move(path);
}
