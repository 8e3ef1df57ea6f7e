// The mpi back end. MPI's blocking calls are its fastest, but they spin, cannot be interrupted and
// trust the ranks to agree. So ranks first exchange their calls' signatures without blocking.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "comm/backend.h"
#include "comm/error.h"
#include "comm/mpi/api.h"
#include "comm/reduce.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

using mpi::Handle;

/// MPI counts in ints.
constexpr size_t kMostBytes = 1 << 30;
/// Every MPI transport sends this much without waiting for the receiver.
constexpr size_t kEagerBytes = 1024;

std::atomic<bool> any_group_failed = false;

const mpi::Api& api() {
  static const auto* const loaded = new mpi::Api;  // Groups may be destroyed after any static.
  return *loaded;
}

void check(int code) {
  if (code == 0) return;
  char text[mpi::kMaxErrorString] = {};
  int length = 0;
  api().error_string(code, text, &length);
  throw Failure("Open MPI reports ", text, ".");
}

int ask(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer;
}

int ask(int (*question)(Handle, int*), Handle comm) {
  int answer = 0;
  check(question(comm, &answer));
  return answer;
}

void start_mpi() {
  if (ask(api().initialized)) return;
  const KeepHangup keep;
  int provided = 0;
  check(api().init(nullptr, nullptr, mpi::kThreadMultiple, &provided));
  // Finalizing waits for all ranks. One that failed exits without it, and mpirun ends the rest.
  at_clean_exit([] {
    if (!any_group_failed && !ask(api().finalized)) api().finalize();
  });
}

constexpr Kind kReductions[] = {Kind::all_sum, Kind::all_max, Kind::all_min};

template <size_t kIndex>
void user_function(void* in, void* in_out, int* count, Handle*) {
  constexpr auto kDtype = static_cast<Dtype>(kIndex % kDtypeCount);
  reducer(kReductions[kIndex / kDtypeCount], kDtype)(in, in_out, in_out, *count * size_of(kDtype));
}

template <size_t... kIndices>
auto make_user_ops(std::index_sequence<kIndices...>) {
  std::array<Handle, sizeof...(kIndices)> ops{};
  (check(api().op_create(user_function<kIndices>, 1, &ops[kIndices])), ...);
  return ops;
}

struct Reduction {
  Handle type, op;
  size_t item;
};

/// MPI's own sum may be offloaded to the network, so it serves where it can. It has no half types,
/// some versions saturate narrow integers, and its max and min leave NaN to chance.
Reduction reduction_for(const Call& call) {
  const size_t item = size_of(call.dtype);
  const Handle by_size[] = {api().uint8, api().uint16, api().uint32, api().uint64};
  const Handle bits = by_size[std::countr_zero(item)];
  const size_t row = call.kind == Kind::all_max ? 1 : call.kind == Kind::all_min ? 2 : 0;
  if (row == 0 && item >= 4) {
    if (is_integer(call.dtype)) return {bits, api().sum, item};
    if (call.dtype == float64) return {api().float64, api().sum, item};
    return {api().float32, api().sum, sizeof(float)};
  }
  static const auto ops =
      make_user_ops(std::make_index_sequence<std::size(kReductions) * kDtypeCount>());
  return {bits, ops[row * kDtypeCount + static_cast<size_t>(call.dtype)], item};
}

template <class Visit>
void in_chunks(size_t bytes, const Visit& visit) {
  for (size_t at = 0; at < bytes; at += kMostBytes) {
    check(visit(at, static_cast<int>(std::min(kMostBytes, bytes - at))));
  }
}

class Mpi final : public Backend {
 public:
  Mpi(Handle comm, double timeout)
      : Backend("mpi", ask(api().comm_rank, comm), ask(api().comm_size, comm)),
        comm_(comm),
        timeout_(timeout),
        signatures_(new Call[size]) {
    check(api().set_errhandler(comm_, api().errors_return));
  }

  ~Mpi() override {
    // An unfinished collective cannot be cancelled, so what it uses has to stay.
    if (!failure.empty()) return;
    delete[] signatures_;
    if (!ask(api().finalized)) api().comm_free(&comm_);
  }

  void run(const Call& call, const Buffers& buffers) override {
    call.is_collective() ? compare_with_all(call) : compare_with_peer(call);
    const Byte* in = buffers.in;
    Byte* out = buffers.out;
    if (call.bytes == 0) return;
    if (call.kind == Kind::send) {
      in_chunks(call.bytes, [&](size_t at, int bytes) {
        return api().send(in + at, bytes, api().byte, call.peer, 0, comm_);
      });
    } else if (call.kind == Kind::recv) {
      in_chunks(call.bytes, [&](size_t at, int bytes) {
        return api().recv(out + at, bytes, api().byte, call.peer, 0, comm_, nullptr);
      });
    } else if (call.kind == Kind::broadcast) {
      broadcast(out, call.bytes, call.peer);
    } else if (call.kind == Kind::all_gather || call.kind == Kind::split) {
      all_gather(in, out, call.bytes);
    } else if (call.kind == Kind::sum_scatter) {
      sum_scatter(reduction_for(call), in, out, call.bytes / size);
    } else {
      const Reduction how = reduction_for(call);
      in_chunks(call.bytes, [&](size_t at, int bytes) {
        return api().allreduce(in == out ? mpi::kInPlace : in + at, out + at, bytes / how.item,
                               how.type, how.op, comm_);
      });
    }
  }

  std::shared_ptr<Backend> subgroup(const std::vector<int>& ranks) override {
    const auto position = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
    Handle part = nullptr;
    check(api().comm_split(comm_, ranks.front(), position, &part));
    return make_backend<Mpi>(part, timeout_);
  }

  void abandon(const std::string&) override { any_group_failed = true; }

 private:
  void wait(Handle request, const Call& call) const {
    StallTimer stall;
    for (int done = 0; check(api().test(&request, &done, nullptr)), !done;) {
      if (!stall.should_sleep(false)) continue;
      poll_interrupts();
      if (timeout_ > 0 && stall.seconds() > timeout_) {
        throw Failure("The ", name_of(call.kind), " of rank ", rank, " timed out after ", timeout_,
                      " s: the call was not matched by ",
                      call.is_collective() ? "all ranks" : cat("rank ", call.peer),
                      ". BRAZEN_COMM_TIMEOUT sets the limit.");
      }
      back_off(stall.seconds());
    }
  }

  void compare_with_all(const Call& call) {
    signatures_[rank] = call;
    Handle request = nullptr;
    check(api().iallgather(mpi::kInPlace, 0, api().byte, signatures_, sizeof call, api().byte,
                           comm_, &request));
    wait(request, call);
    for (int other = 0; other < size; ++other) {
      if (signatures_[other] != call) disagree(rank, call, other, signatures_[other]);
    }
  }

  void compare_with_peer(const Call& call) {
    const bool sends = call.kind == Kind::send;
    const auto start = !sends ? api().irecv : call.bytes > kEagerBytes ? api().issend : api().isend;
    Call& signature = signatures_[call.peer] = call;
    Handle request = nullptr;
    check(start(&signature, sizeof call, api().byte, call.peer, 0, comm_, &request));
    wait(request, call);
    if (!sends && signature != call.counterpart(rank)) disagree(rank, call, call.peer, signature);
  }

  void broadcast(Byte* data, size_t bytes, int root) const {
    in_chunks(bytes, [&](size_t at, int count) {
      return api().bcast(data + at, count, api().byte, root, comm_);
    });
  }

  void all_gather(const Byte* in, Byte* out, size_t bytes) const {
    if (in != out + rank * bytes) std::memmove(out + rank * bytes, in, bytes);
    if (bytes * size <= kMostBytes) {
      check(api().allgather(mpi::kInPlace, 0, api().byte, out, bytes, api().byte, comm_));
      return;
    }
    for (int root = 0; root < size; ++root) broadcast(out + root * bytes, bytes, root);
  }

  void sum_scatter(const Reduction& how, const Byte* in, Byte* out, size_t shard) const {
    // MPI's form in place would use the rest of the input as its workspace.
    const bool in_place = out == in || out == in + rank * shard;
    std::vector<Byte> spare(in_place ? shard : 0);
    Byte* result = in_place ? spare.data() : out;
    if (shard * size <= kMostBytes) {
      check(api().reduce_scatter(in, result, shard / how.item, how.type, how.op, comm_));
    } else {
      for (int root = 0; root < size; ++root) {
        in_chunks(shard, [&](size_t at, int bytes) {
          return api().reduce(in + root * shard + at, result + at, bytes / how.item, how.type,
                              how.op, root, comm_);
        });
      }
    }
    if (in_place) std::memcpy(out, result, shard);
  }

  Handle comm_;
  const double timeout_;
  Call* const signatures_;
};

}  // namespace

void load_mpi() { api(); }

std::shared_ptr<Backend> join_mpi(const Config& config) {
  static std::once_flag started;
  std::call_once(started, start_mpi);
  Handle comm = nullptr;
  check(api().comm_dup(api().world, &comm));
  return make_backend<Mpi>(comm, config.timeout);
}

}  // namespace brazen::comm
