#include "comm/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "brazen/comm.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

std::mutex directories_mutex;

std::vector<std::string>& directories() {
  static std::vector<std::string> list;
  return list;
}

}  // namespace

void add_library_directory(std::string directory) {
  const std::lock_guard lock(directories_mutex);
  if (std::ranges::count(directories(), directory) == 0) {
    directories().push_back(std::move(directory));
  }
}

Library::Library(std::string title, const std::vector<std::string>& files, const char* advice,
                 bool global)
    : title_(std::move(title)) {
  // A bare name also matches what is already loaded, wherever that came from.
  std::vector<std::string> paths = files;
  {
    const std::lock_guard lock(directories_mutex);
    for (const std::string& directory : directories()) {
      for (const std::string& file : files) paths.push_back(cat(directory, "/", file));
    }
  }
  const KeepHangup keep;
  std::string reason;
  for (const std::string& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    if (handle_) return;
    if (reason.empty()) reason = dlerror();
  }
  throw Failure("Cannot load ", title_, " (", reason, "). ", advice);
}

Library::Symbol Library::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) throw Failure("The library that was loaded as ", title_, " lacks ", name, ".");
  return {address};
}

}  // namespace brazen::comm
