#pragma once

// UCX, Open MPI and NCCL are opened at run time, through declarations of the few calls that are
// used. Their binary interfaces are stable, so one build works with or without them.

#include <csignal>
#include <string>
#include <vector>

#include "system/shared_library.h"

namespace brazen::comm {

/// A library whose faults are reported as Failures.
class Library {
 public:
  /// Opens the first of `files` that loads, or throws a Failure that ends with `advice`.
  Library(std::string title, const std::vector<std::string>& files, const char* advice,
          bool global = false);

  /// Throws a Failure if there is none.
  SharedLibrary::Symbol operator[](const char* name) const;

 private:
  std::string title_;
  SharedLibrary library_;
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
