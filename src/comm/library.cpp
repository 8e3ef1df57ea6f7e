#include "comm/library.h"

#include "brazen/comm.h"
#include "comm/error.h"

namespace brazen::comm {
namespace {

SearchPath& added() {
  static SearchPath& path = *new SearchPath;  // Never destroyed: another thread may outlive main.
  return path;
}

SharedLibrary open_first(const std::vector<std::string>& files, bool global) {
  std::vector<std::string> paths = files;
  for (const std::string& directory : added().folders()) {
    for (const std::string& file : files) paths.push_back(cat(directory, "/", file));
  }
  const KeepHangup keep;
  return SharedLibrary(paths, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
}

}  // namespace

void add_library_directory(std::string directory) { added().add(std::move(directory)); }

Library::Library(std::string title, const std::vector<std::string>& files, const char* advice,
                 bool global)
    : title_(std::move(title)), library_(open_first(files, global)) {
  if (library_.is_open()) return;
  throw Failure("Cannot load ", title_, " (", library_.error(), "). ", advice);
}

SharedLibrary::Symbol Library::operator[](const char* name) const {
  if (library_.has(name)) return library_.symbol(name);
  throw Failure("The library that was loaded as ", title_, " lacks ", name, ".");
}

}  // namespace brazen::comm
