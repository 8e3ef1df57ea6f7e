#pragma once

// NVIDIA's libraries, opened at run time so that the same build works without them.

#include <string>
#include <vector>

#include "system/shared_library.h"

namespace brazen::cuda {

/// One of them, from wherever pip or a toolkit has put it.
class Library : public SharedLibrary {
 public:
  /// Opens a file such as "libnvrtc.so.13", or throws std::runtime_error with what to install.
  explicit Library(std::string file);

  /// Throws if the library lacks it.
  void* find(const char* name) const;

 private:
  std::string file_;
};

/// The folders that hold the toolkit's headers.
std::vector<std::string> include_directories();

}  // namespace brazen::cuda

#define BRAZEN_QUOTE(name) #name

/// A function that a header declares, as found in the Library that `library` gives. The header's
/// macros choose its version: `BRAZEN_SYMBOL(blas(), cublasLtCreate)(&handle)`.
#define BRAZEN_SYMBOL(library, function)                                                 \
  [] {                                                                                   \
    static auto* const found =                                                           \
        reinterpret_cast<decltype(&(function))>((library).find(BRAZEN_QUOTE(function))); \
    return found;                                                                        \
  }()
