#pragma once

// UCX, Open MPI and NCCL are opened at run time, through declarations of the few calls that are
// used. Their binary interfaces are stable, so one build works with or without them.

#include <csignal>
#include <string>
#include <vector>

namespace brazen::comm {

/// A shared library, which is never closed.
class Library {
 public:
  /// Opens the first of `files` that loads, or throws a Failure that ends with `advice`.
  Library(std::string title, const std::vector<std::string>& files, const char* advice,
          bool global = false);

  /// Converts to whichever pointer it initializes.
  struct Symbol {
    void* address;
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
  };
  /// Throws a Failure if there is none.
  Symbol operator[](const char* name) const;

 private:
  std::string title_;
  void* handle_ = nullptr;
};

/// Loading UCX turns SIGHUP into a debugging switch, after which a rank would outlive its terminal.
class KeepHangup {
 public:
  KeepHangup() { sigaction(SIGHUP, nullptr, &action_); }
  ~KeepHangup() { sigaction(SIGHUP, &action_, nullptr); }

 private:
  struct sigaction action_;
};

}  // namespace brazen::comm
