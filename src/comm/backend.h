#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "brazen/comm.h"
#include "comm/call.h"

namespace brazen::comm {

using Byte = unsigned char;

struct Buffers {
  const Byte* in = nullptr;
  Byte* out = nullptr;
  std::optional<void*> stream;
};

/// One rank's end of a group. `Group` checks the arguments and holds `mutex` around each call.
class Backend {
 public:
  Backend(std::string name, int rank, int size) : name(std::move(name)), rank(rank), size(size) {}
  virtual ~Backend() = default;

  virtual void run(const Call& call, const Buffers& buffers) = 0;
  /// The group of `ranks`, this one among them, in that order. All ranks call it together.
  virtual std::shared_ptr<Backend> subgroup(const std::vector<int>& ranks) = 0;
  /// Lets go of the caller's buffers and tells the peers. No call follows.
  virtual void abandon(const std::string& reason) = 0;
  /// Whether `abandon` ended calls that had been queued on a stream. It needs no lock.
  virtual bool has_cut_calls_short() const { return false; }
  /// Before a clean exit, sees that what was sent arrives.
  virtual void linger() {}
  /// The number by which errors name this rank.
  virtual int job_rank() const { return rank; }
  virtual int cuda_device() const { return -1; }

  const std::string name;
  const int rank, size;
  const pid_t owner = getpid();
  std::mutex mutex;
  std::string failure;
};

/// Takes ownership, with care for forks and for groups that are still there at exit.
std::shared_ptr<Backend> adopt(Backend* backend);

template <class T, class... Args>
std::shared_ptr<Backend> make_backend(Args&&... args) {
  return adopt(new T(std::forward<Args>(args)...));
}

/// Runs `work` when this process, and not a forked child, exits with status 0.
void at_clean_exit(std::function<void()> work);

/// What a collective comes to in a group of one.
void run_singleton(const Call& call, const Buffers& buffers);

std::shared_ptr<Backend> join_ring(const Config& config);
std::shared_ptr<Backend> join_jaccl(const Config& config);
std::shared_ptr<Backend> join_mpi(const Config& config);
std::shared_ptr<Backend> join_nccl(const Config& config);

/// Each throws a Failure if the library cannot be used.
void load_ucx();
void load_mpi();
void load_nccl();

}  // namespace brazen::comm
