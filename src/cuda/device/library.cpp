#include "cuda/device/library.h"

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "brazen/cuda.h"
#include "core/error.h"
#include "cuda/launch/nvrtc_builtins.h"

namespace brazen::cuda {
namespace {

using Paths = std::vector<std::string>;

struct Added {
  std::mutex lock;
  Paths roots;
};

Added& added() {
  static Added& instance = *new Added;  // Never destroyed: another thread may outlive main.
  return instance;
}

Paths added_roots() {
  const std::lock_guard guard(added().lock);
  return added().roots;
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
  for (const std::string& root : added_roots()) paths.push_back(cat(root, "/lib/", file));
  paths.push_back(file);
  for (const std::string& root : system_roots()) paths.push_back(cat(root, "/lib64/", file));
  return paths;
}

}  // namespace

Library::Library(std::string file) : file_(std::move(file)) {
  std::string reason;
  for (const std::string& path : candidates(file_)) {
    if (path != file_ && access(path.c_str(), F_OK) != 0) continue;
    handle_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) {
      const std::filesystem::path folder = std::filesystem::path(path).parent_path();
      if (file_.starts_with("libnvrtc.")) open_nvrtc_builtins(folder);
      return;
    }
    if (reason.empty()) reason = dlerror();
  }
  throw std::runtime_error(
      file_.starts_with("libcuda.")
          ? cat("the NVIDIA driver was not found (", reason, ")")
          : cat(file_, " was not found; `pip install 'brazen[cuda]'` brings it (", reason, ")"));
}

bool Library::has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) throw std::runtime_error(cat(file_, " is too old to have ", symbol));
  return address;
}

Paths include_directories() {
  Paths roots = added_roots();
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

void add_toolkit_directory(std::string path) {
  const std::lock_guard guard(added().lock);
  added().roots.push_back(std::move(path));
}

}  // namespace brazen::cuda
