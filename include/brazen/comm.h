#pragma once

// Collectives on raw buffers. They are a library of their own, brazen::comm, which links without
// the array framework. docs/comm.md describes the back ends and their settings.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "brazen/dtype.h"

namespace brazen::comm {

/// How one rank finds the others.
struct Config {
  /// "ring", "jaccl", "jaccl-ring", "mpi" or "nccl".
  std::string backend = "ring";
  /// mpi takes both from mpirun, and ring takes the size from `addresses`.
  int rank = 0;
  int size = 1;
  /// For ring, the "ip:port" that each rank listens on: one for each connection to a peer.
  std::vector<std::vector<std::string>> addresses;
  /// For jaccl and nccl, the "ip:port" that rank 0 listens on.
  std::string coordinator;
  /// For jaccl, the RDMA devices of this rank, such as "mlx5_0".
  std::vector<std::string> devices;
  /// For nccl, the GPU. If negative, the rank modulo the number of visible GPUs.
  int cuda_device = -1;
  /// Ranks turn away whoever cannot prove that they know it. If it is empty, it comes from a
  /// private file of the user's and from what tells the user's jobs apart: see docs/comm.md.
  std::string secret;
  /// Seconds to wait for the other ranks to start.
  double startup_timeout = 20;
  /// Seconds that a call may go without progress. 0 is no limit.
  double timeout = 600;
  bool verbose = false;
};

/// What the environment asks of `backend`, or with "any" of the back end that it describes. Gives
/// nothing if the process was not launched for it, and throws if it was launched wrongly.
std::optional<Config> config_from_environment(std::string_view backend = "any");

/// Whether the back end's libraries load, and if not, the reason. "any" always does.
bool is_available(std::string_view backend = "any");
std::string why_unavailable(std::string_view backend);

/// Adds a place to look for UCX, Open MPI and NCCL, after what is loaded and the loader's path.
void add_library_directory(std::string directory);

/// While one lives, calls that wait on its thread run `poll` about every 50 ms, and so does `init`.
/// What `poll` throws ends the call, and the group fails on all ranks.
class WhileWaiting {
 public:
  explicit WhileWaiting(std::function<void()> poll);
  ~WhileWaiting();
  WhileWaiting(const WhileWaiting&) = delete;
  WhileWaiting& operator=(const WhileWaiting&) = delete;

 private:
  std::function<void()> outer_;
};

class Backend;

/// Ranks that make the same calls in the same order. Copies share their connections. Any thread may
/// call, and calls take turns. Sizes are in bytes.
///
/// Bad arguments throw std::invalid_argument and leave the group usable. A lost, silent or
/// disagreeing peer throws std::runtime_error, and so does every call after that.
class Group {
 public:
  /// A group of this process alone, whose collectives copy.
  Group();
  explicit Group(std::shared_ptr<Backend> backend);

  int rank() const;
  int size() const;
  /// The back end's name, or "" for `Group()`.
  std::string_view backend() const;

  void barrier() const;

  /// `in` and `out` are the same buffer or do not overlap. Booleans sum as "or", NaN wins in max
  /// and min, and complex numbers are ordered by the real part first.
  void all_sum(const void* in, void* out, size_t bytes, Dtype dtype) const;
  void all_max(const void* in, void* out, size_t bytes, Dtype dtype) const;
  void all_min(const void* in, void* out, size_t bytes, Dtype dtype) const;

  /// Sums `in`, of `bytes`, and writes this rank's share, `bytes / size()`, to `out`. In place,
  /// `out` is `in` or this rank's share of it.
  void sum_scatter(const void* in, void* out, size_t bytes, Dtype dtype) const;

  /// Writes each rank's `in`, of `bytes`, to `out` in order of rank. `in` may lie in `out`.
  /// Here and below, `dtype` serves only to check that the ranks agree.
  void all_gather(const void* in, void* out, size_t bytes, Dtype dtype = uint8) const;

  void broadcast(void* data, size_t bytes, int root, Dtype dtype = uint8) const;

  /// A send may wait until the peer receives.
  void send(const void* data, size_t bytes, int to, Dtype dtype = uint8) const;
  void recv(void* data, size_t bytes, int from, Dtype dtype = uint8) const;

  /// The ranks that give the same `color`, in order of `key`. A negative key is the present rank.
  Group split(int color, int key = -1) const;

  /// The GPU whose memory the calls take besides the host's, or -1 for all back ends but nccl.
  int cuda_device() const;
  /// This group, but calls on GPU memory queue on `stream`, a cudaStream_t of the device's primary
  /// context, and return at once. Otherwise calls return when their result is there.
  Group on_stream(void* stream) const;
  /// If the group fails, its queued calls end and leave garbage, and from then on this throws.
  /// Call it between waiting for the stream and using the results.
  void check_queued() const;

 private:
  std::shared_ptr<Backend> backend_;
  std::optional<void*> stream_;
};

/// Joins the other ranks. Each call makes a new group.
Group init(const Config& config);

/// Joins the ranks that the environment describes, once: later calls give the same group. A process
/// that was not launched for `backend` gets `Group()`, or if `strict` an error.
Group init(std::string_view backend = "any", bool strict = false);

}  // namespace brazen::comm
