#pragma once

// Optional libraries are opened at run time, so that one build works with or without them.
// libbrazen and libbrazen_comm both do it through this header, which depends on neither.

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

namespace brazen {

/// A library from `dlopen`. It stays open until the process ends.
class SharedLibrary {
 public:
  /// Converts to whichever pointer it initializes.
  struct Symbol {
    void* address;
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
  };

  /// Opens the first of `paths` that loads. A bare file name is left to the loader's search, and
  /// also matches what is already loaded, wherever that came from.
  explicit SharedLibrary(const std::vector<std::string>& paths, int flags = RTLD_NOW | RTLD_LOCAL) {
    for (const std::string& path : paths) {
      handle_ = dlopen(path.c_str(), flags);
      if (handle_ != nullptr) {
        path_ = path;
        return;
      }
      if (error_.empty()) error_ = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread
    }
  }

  bool is_open() const { return handle_ != nullptr; }
  /// Why the first path did not load.
  const std::string& error() const { return error_; }

  /// Null if the library lacks it, or is not open.
  Symbol symbol(const char* name) const { return {is_open() ? dlsym(handle_, name) : nullptr}; }
  bool has(const char* name) const { return symbol(name).address != nullptr; }

  /// Opens the files beside this library whose names start with `prefix`. A library that opens its
  /// own parts by their bare names needs this in a folder that the loader does not search.
  void preload_siblings(std::string_view prefix) const {
    const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
    std::error_code unlisted;
    for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
      if (entry.path().filename().string().starts_with(prefix)) {
        dlopen(entry.path().c_str(), RTLD_LAZY | RTLD_LOCAL);
      }
    }
  }

 private:
  void* handle_ = nullptr;
  std::string path_, error_;
};

/// Folders that the program has named at run time, such as those of Python's packages.
class SearchPath {
 public:
  void add(std::string folder) {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(folders_, folder) == 0) folders_.push_back(std::move(folder));
  }

  std::vector<std::string> folders() const {
    const std::lock_guard lock(mutex_);
    return folders_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> folders_;
};

}  // namespace brazen
