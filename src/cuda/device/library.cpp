#include "cuda/device/library.h"

#include <cuda.h>
#include <unistd.h>

#include <cstdlib>

#include "brazen/cuda.h"
#include "core/error.h"

namespace brazen::cuda {
namespace {

using Paths = std::vector<std::string>;

SearchPath& added_roots() {
  static SearchPath& roots = *new SearchPath;  // Never destroyed: another thread may outlive main.
  return roots;
}

Paths system_roots() {
  Paths roots;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != 0) {
      roots.emplace_back(root);
    }
  }
  roots.emplace_back("/usr/local/cuda");
  return roots;
}

/// Python's packages go before the loader's path, since PyTorch in the same process needs those.
Paths candidates(const std::string& file) {
  Paths paths;
  if (const char* chosen = std::getenv("BRAZEN_CUDA_LIBRARIES");
      chosen != nullptr && *chosen != 0) {
    paths.push_back(cat(chosen, "/", file));
  }
  for (const std::string& root : added_roots().folders()) paths.push_back(cat(root, "/lib/", file));
  paths.push_back(file);
  for (const std::string& root : system_roots()) paths.push_back(cat(root, "/lib64/", file));
  // So that an error is about a file that is there, if any is.
  std::erase_if(paths, [&](const std::string& path) {
    return path != file && access(path.c_str(), F_OK) != 0;
  });
  return paths;
}

}  // namespace

Library::Library(std::string file)
    : SharedLibrary(candidates(file), RTLD_LAZY | RTLD_LOCAL), file_(std::move(file)) {
  if (!is_open()) {
    throw std::runtime_error(
        file_.starts_with("libcuda.")
            ? cat("the NVIDIA driver was not found (", error(), ")")
            : cat(file_, " was not found; `pip install 'brazen[cuda]'` brings it (", error(), ")"));
  }
  if (file_.starts_with("libnvrtc.")) preload_siblings("libnvrtc-builtins.so.");
}

void* Library::find(const char* name) const {
  if (!has(name)) throw std::runtime_error(cat(file_, " is too old to have ", name));
  return symbol(name);
}

Paths include_directories() {
  Paths roots = added_roots().folders();
  for (std::string& root : system_roots()) roots.push_back(std::move(root));
  Paths folders;
  for (const std::string& root : roots) {
    for (const char* folder : {"/include/cccl", "/include"}) {
      if (access((root + folder).c_str(), F_OK) == 0) folders.push_back(root + folder);
    }
  }
  return folders;
}

int toolkit_version() { return CUDA_VERSION; }

void add_toolkit_directory(std::string path) { added_roots().add(std::move(path)); }

}  // namespace brazen::cuda
