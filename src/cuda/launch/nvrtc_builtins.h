#pragma once

#include <dlfcn.h>

#include <filesystem>

namespace brazen::cuda {

/// NVRTC opens its built-ins by their bare name. In a folder that the loader does not search, such
/// as pip's, that works only if they are open already.
inline void open_nvrtc_builtins(const std::filesystem::path& folder) {
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so.")) {
      dlopen(entry.path().c_str(), RTLD_LAZY | RTLD_LOCAL);
    }
  }
}

}  // namespace brazen::cuda
