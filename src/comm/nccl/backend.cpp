// The nccl back end. Host buffers are staged through the GPU, and reductions that NCCL lacks are
// gathered by it and done on the host.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "comm/backend.h"
#include "comm/control/membership.h"
#include "comm/error.h"
#include "comm/nccl/backlog.h"
#include "comm/nccl/reduction.h"
#include "comm/reduce.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

using nccl::api, nccl::check_cuda, nccl::check_nccl, nccl::cuda, nccl::Handle, nccl::InContext;
using nccl::reduction_for;

constexpr size_t kHostChunkBytes = 4 << 20;
constexpr double kLastCallSeconds = 10;
/// A kernel ends before NCCL's own threads have sent its last data. They get this long.
constexpr double kLastDataSeconds = 0.5;
/// NCCL blocks when its queue is full, where no peer's loss would be seen.
constexpr size_t kMostQueued = 32;
constexpr int kWatchMilliseconds = 100;

bool is_on_device(const void* pointer) {
  unsigned type = 0;
  return cuda().pointer_attribute(&type, nccl::kMemoryTypeAttribute, pointer) == 0 &&
         type != nccl::kHostMemory;
}

class Nccl final : public Backend {
 public:
  Nccl(std::unique_ptr<Membership> membership, int device, Handle context)
      : Backend("nccl", membership->rank(), membership->size()),
        membership_(std::move(membership)),
        device_(device),
        context_(context) {
    const InContext scope(context_);
    nccl::UniqueId id{};
    if (rank == 0) check_nccl(api().unique_id(&id));
    membership_->join({id.bytes, rank == 0 ? sizeof id : 0}).front().copy(id.bytes, sizeof id);
    check_nccl(api().init(&comm_, size, id, rank));
    check_cuda(cuda().event_create(&done_, nccl::kEventWithoutTiming));
    if (size > 1) watchdog_.start([this] { watch(); });
  }

  ~Nccl() override {
    watchdog_.stop();
    const InContext scope(context_);
    if (!scope.entered) return;
    finish_calls();
    membership_->leave();
    await_last_sends();
    fail_at_exit_if_calls_differed();
    // ncclCommDestroy would wait without end for a peer that is gone.
    if (comm_) api().abort(comm_);
    if (staging_) cuda().free(staging_);
    cuda().event_destroy(done_);
    backlog_.release();
  }

  void run(const Call& call, const Buffers& buffers) override {
    const InContext scope(context_);
    check_agreement();
    membership_->begin(call);
    membership_->audit(call);
    check_async_error();
    make_room();
    stream_ = buffers.stream.value_or(nullptr);
    const bool reduces = call.kind >= Kind::all_sum && call.kind <= Kind::sum_scatter;
    if (call.kind == Kind::barrier) {
      Byte token = 0;
      transfer({Kind::all_max, uint8, 0, 0, 1}, &token, &token);
    } else if (call.bytes > 0 && reduces && !reduction_for(call)) {
      reduce_on_host(call, buffers.in, buffers.out);
    } else if (call.bytes > 0) {
      transfer(call, buffers.in, buffers.out);
    }
    buffers.stream ? backlog_.add(call, stream_) : wait();
    membership_->complete();
  }

  std::shared_ptr<Backend> subgroup(const std::vector<int>& ranks) override {
    return make_backend<Nccl>(membership_->subgroup(ranks), device_, context_);
  }

  void abandon(const std::string& reason) override {
    const InContext scope(context_);
    membership_->end(reason);
    const std::lock_guard lock(aborting_);
    // Before the abort lets the stream go on.
    cut_short_ = backlog_.oldest() != nullptr || !membership_->disagreement().empty();
    api().abort(std::exchange(comm_, nullptr));
  }

  /// It waits for an abort to end, since the process may exit on the answer.
  bool has_cut_calls_short() const override {
    const std::lock_guard lock(aborting_);
    return cut_short_;
  }

  void linger() override {
    watchdog_.stop();
    const InContext scope(context_);
    if (!scope.entered) return;
    finish_calls();
    await_last_sends();
    fail_at_exit_if_calls_differed();
  }

  int job_rank() const override { return membership_->job_rank(rank); }
  int cuda_device() const override { return device_; }

 private:
  void check_async_error() const {
    int error = 0;
    check_nccl(api().async_error(comm_, &error));
    if (error != 0) membership_->await_root_cause(-1);  // NCCL does not say which peer it lost.
    check_nccl(error);
  }

  void check_agreement() const {
    if (const std::string& found = membership_->disagreement(); !found.empty())
      throw Failure(found);
  }

  /// No call is left to throw, and the results have been used.
  void fail_at_exit_if_calls_differed() const {
    if (membership_->disagreement().empty()) return;
    at_clean_exit([found = membership_->disagreement()] {
      std::fprintf(stderr, "[nccl] %s\n", found.c_str());
      std::fflush(nullptr);
      std::_Exit(1);
    });
  }

  void finish_calls() {
    membership_->finish_audit();
    const double start = now();
    while (backlog_.oldest() && now() - start < kLastCallSeconds) back_off(now() - start);
  }

  void await_last_sends() const {
    const double start = now();
    for (int peer = 0; comm_ && peer < size; ++peer) {
      while (peer != rank && !membership_->has_left(peer) && now() - start < kLastDataSeconds) {
        back_off(now() - start);
      }
    }
  }

  void check_backlog() {
    const Call* call = backlog_.oldest();
    if (!call) return;
    check_async_error();
    membership_->check_queued(*call, backlog_.look());
  }

  void make_room() {
    for (const double start = now(); backlog_.size() >= kMostQueued; check_backlog()) {
      poll_interrupts();
      back_off(now() - start);
    }
  }

  /// A kernel waits for a lost peer without end, and its owner may be blocked in any CUDA call.
  void watch() {
    std::vector<pollfd> none;
    watchdog_.poll(none, kWatchMilliseconds);
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || !failure.empty()) return;
    const InContext scope(context_);
    if (!scope.entered) return;
    try {
      check_agreement();
      membership_->set_waiting(backlog_.oldest() != nullptr);
      check_backlog();
    } catch (const Failure& cause) {
      abandon(failure = cause.what());
    }
  }

  /// For all that is queued on the stream.
  void wait() {
    check_cuda(cuda().event_record(done_, stream_));
    int status = 0;
    for (StallTimer stall; (status = cuda().event_query(done_)) == nccl::kNotReady;) {
      if (!stall.should_sleep(false)) continue;
      poll_interrupts();
      check_agreement();
      check_async_error();
      check_backlog();
      membership_->check(stall.seconds(), -1);
      back_off(stall.seconds());
    }
    check_cuda(status);
  }

  void copy(void* to, const void* from, size_t bytes) {
    // A copy to or from the host blocks behind queued calls, where no peer's loss would be seen.
    const bool blocks = !is_on_device(to) || !is_on_device(from);
    if (blocks) wait();
    check_cuda(cuda().copy(to, from, bytes, stream_));
    if (blocks) wait();
  }

  Byte* staging(size_t bytes) {
    if (bytes > staging_bytes_) {
      wait();
      if (staging_) check_cuda(cuda().free(std::exchange(staging_, nullptr)));
      check_cuda(cuda().allocate(&staging_, bytes));
      staging_bytes_ = bytes;
    }
    return static_cast<Byte*>(staging_);
  }

  /// NCCL works in place only where the smaller buffer is this rank's shard of the larger.
  void transfer(const Call& call, const Byte* in, Byte* out) {
    const bool gathers = call.kind == Kind::all_gather || call.kind == Kind::split;
    const bool scatters = call.kind == Kind::sum_scatter;
    const size_t in_bytes = call.bytes;
    const size_t out_bytes = gathers ? in_bytes * size : scatters ? in_bytes / size : in_bytes;
    const size_t in_offset = gathers ? rank * in_bytes : 0;
    const size_t out_offset = scatters ? rank * out_bytes : 0;
    const bool apart = !in || !out || in + in_bytes <= out || out + out_bytes <= in;
    if ((!in || is_on_device(in)) && (!out || is_on_device(out)) &&
        (apart || in + out_offset == out + in_offset)) {
      enqueue(call, in, out);
      return;
    }
    Byte* whole = staging(std::max(in_bytes, out_bytes));
    if (in) copy(whole + in_offset, in, in_bytes);
    enqueue(call, whole + in_offset, whole + out_offset);
    if (out) copy(out, whole + out_offset, out_bytes);
    wait();  // The next call may use the staging buffer from another stream.
  }

  void enqueue(const Call& call, const Byte* in, Byte* out) const {
    if (call.kind == Kind::send) {
      check_nccl(api().send(in, call.bytes, nccl::kUint8, call.peer, comm_, stream_));
    } else if (call.kind == Kind::recv) {
      check_nccl(api().recv(out, call.bytes, nccl::kUint8, call.peer, comm_, stream_));
    } else if (call.kind == Kind::broadcast) {
      check_nccl(api().broadcast(in, out, call.bytes, nccl::kUint8, call.peer, comm_, stream_));
    } else if (call.kind == Kind::all_gather || call.kind == Kind::split) {
      check_nccl(api().all_gather(in, out, call.bytes, nccl::kUint8, comm_, stream_));
    } else {
      const auto [type, op, item] = *reduction_for(call);
      const bool scatters = call.kind == Kind::sum_scatter;
      const size_t count = call.bytes / item / (scatters ? size : 1);
      const auto reduce = scatters ? api().reduce_scatter : api().all_reduce;
      check_nccl(reduce(in, out, count, type, op, comm_, stream_));
    }
  }

  void reduce_on_host(const Call& call, const Byte* in, Byte* out) {
    const Reducer reduce = reducer(call.kind, call.dtype);
    const int shards = call.kind == Kind::sum_scatter ? size : 1;
    const size_t shard = call.bytes / shards;
    std::vector<Byte> blocks(std::min(shard, kHostChunkBytes) * size);
    for (int owner = 0; owner < shards; ++owner) {
      for (size_t at = 0; at < shard; at += kHostChunkBytes) {
        const size_t bytes = std::min(kHostChunkBytes, shard - at);
        transfer({Kind::all_gather, uint8, 0, 0, bytes}, in + owner * shard + at, blocks.data());
        if (shards > 1 && owner != rank) continue;
        for (int other = 1; other < size; ++other) {
          reduce(blocks.data(), blocks.data() + other * bytes, blocks.data(), bytes);
        }
        copy(out + at, blocks.data(), bytes);
      }
    }
  }

  const std::unique_ptr<Membership> membership_;
  const int device_;
  const Handle context_;
  Handle comm_ = nullptr, done_ = nullptr, stream_ = nullptr;
  void* staging_ = nullptr;
  size_t staging_bytes_ = 0;
  nccl::Backlog backlog_;
  mutable std::mutex aborting_;
  bool cut_short_ = false;
  ServiceThread watchdog_;
};

}  // namespace

void load_nccl() {
  check_cuda(cuda().init(0));
  api();
}

std::shared_ptr<Backend> join_nccl(const Config& config) {
  int count = 0, device = 0;
  check_cuda(cuda().device_count(&count));
  if (config.cuda_device >= count || count == 0) {
    fail("init", "There is no GPU ", std::max(config.cuda_device, 0), ": ", count, " are visible.");
  }
  const int ordinal = config.cuda_device < 0 ? config.rank % count : config.cuda_device;
  Handle context = nullptr;
  check_cuda(cuda().device(&device, ordinal));
  check_cuda(cuda().retain_context(&context, device));
  return make_backend<Nccl>(Membership::of_job(config), ordinal, context);
}

}  // namespace brazen::comm
