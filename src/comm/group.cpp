#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "comm/backend.h"
#include "comm/error.h"

namespace brazen::comm {

void at_clean_exit(std::function<void()> work) {
  using Hook = std::pair<pid_t, std::function<void()>>;
  on_exit(
      [](int status, void* argument) {
        auto* hook = static_cast<Hook*>(argument);
        if (status != 0 || getpid() != hook->first) return;
        hook->second();
        delete hook;
      },
      new Hook(getpid(), std::move(work)));
}

std::shared_ptr<Backend> adopt(Backend* backend) {
  // A forked child lacks the threads and the connections, so it must not take a group down.
  std::shared_ptr<Backend> shared(backend, [](const Backend* owned) {
    if (getpid() == owned->owner) delete owned;
  });
  // Some groups, such as Python's, are never destroyed.
  at_clean_exit([weak = std::weak_ptr(shared)] {
    const auto alive = weak.lock();
    if (!alive) return;
    if (const std::unique_lock lock(alive->mutex, std::try_to_lock); lock) alive->linger();
  });
  return shared;
}

void run_singleton(const Call& call, const Buffers& buffers) {
  if (call.bytes != 0 && buffers.in != buffers.out) {
    std::memmove(buffers.out, buffers.in, call.bytes);
  }
}

namespace {

struct Singleton final : Backend {
  Singleton() : Backend("", 0, 1) {}
  void run(const Call& call, const Buffers& buffers) override { run_singleton(call, buffers); }
  std::shared_ptr<Backend> subgroup(const std::vector<int>&) override {
    return std::make_shared<Singleton>();
  }
  void abandon(const std::string&) override {}
};

/// Runs `work` under the group's lock. After any exception the ranks are out of step, so the group
/// ends.
template <class Work>
void run_locked(Backend& backend, Kind kind, const Work& work) {
  const char* op = name_of(kind);
  if (backend.size > 1 && getpid() != backend.owner) {
    fail<std::runtime_error>(op, "A forked process cannot use its parent's group.");
  }
  const std::lock_guard lock(backend.mutex);
  if (!backend.failure.empty()) {
    fail<std::runtime_error>(op, "The group failed earlier. ", backend.failure);
  }
  try {
    work();
  } catch (const Failure& failure) {
    backend.abandon(backend.failure = failure.what());
    fail<std::runtime_error>(op, backend.failure);
  } catch (...) {
    backend.failure = cat("The ", op, " of rank ", backend.job_rank(), " was interrupted.");
    backend.abandon(backend.failure);
    throw;
  }
}

void check_peer(const Backend& backend, const Call& call) {
  if (call.peer < 0 || call.peer >= backend.size) {
    fail(name_of(call.kind), "There is no rank ", call.peer, " in a group of ", backend.size, ".");
  }
  if (!call.is_collective() && call.peer == backend.rank) {
    fail(name_of(call.kind), "The peer must be another rank, but rank ", call.peer,
         " named itself.");
  }
}

void check_size(const Backend& backend, const Call& call) {
  const char* op = name_of(call.kind);
  if (static_cast<int>(call.dtype) >= kDtypeCount) {
    fail(op, "There is no dtype number ", static_cast<int>(call.dtype), ".");
  }
  const size_t item = size_of(call.dtype);
  if (call.bytes % item != 0) {
    fail(op, call.bytes, " bytes are not a whole number of ", item, "-byte elements.");
  }
  if (call.kind == Kind::sum_scatter && call.bytes / item % backend.size != 0) {
    fail(op, call.bytes / item, " elements do not divide among ", backend.size, " ranks.");
  }
}

void check_buffers(const Backend& backend, const Call& call, const Buffers& buffers) {
  if (call.bytes == 0) return;
  const char* op = name_of(call.kind);
  if ((!buffers.in && call.kind != Kind::recv) || (!buffers.out && call.kind != Kind::send)) {
    fail(op, "A buffer of ", call.bytes, " bytes is null.");
  }
  if (call.kind < Kind::all_sum || call.kind > Kind::sum_scatter) return;
  const auto in = reinterpret_cast<uintptr_t>(buffers.in);
  const auto out = reinterpret_cast<uintptr_t>(buffers.out);
  const bool scatters = call.kind == Kind::sum_scatter;
  const size_t out_bytes = scatters ? call.bytes / backend.size : call.bytes;
  const bool in_place = out == in || (scatters && out == in + backend.rank * out_bytes);
  if (!in_place && in < out + out_bytes && out < in + call.bytes) {
    fail(op, "The input and the output overlap without being the same buffer.");
  }
}

void run(Backend& backend, const Call& call, const void* in, void* out,
         std::optional<void*> stream) {
  const Buffers buffers{static_cast<const Byte*>(in), static_cast<Byte*>(out), stream};
  check_peer(backend, call);
  check_size(backend, call);
  check_buffers(backend, call, buffers);
  run_locked(backend, call.kind, [&] { backend.run(call, buffers); });
}

}  // namespace

Group::Group() : backend_(std::make_shared<Singleton>()) {}
Group::Group(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

int Group::rank() const { return backend_->rank; }
int Group::size() const { return backend_->size; }
std::string_view Group::backend() const { return backend_->name; }
int Group::cuda_device() const { return backend_->cuda_device(); }

Group Group::on_stream(void* stream) const {
  Group group = *this;
  group.stream_ = stream;
  return group;
}

void Group::check_queued() const {
  if (!backend_->has_cut_calls_short()) return;
  fail<std::runtime_error>(backend_->name, "A call on the GPU did not finish. ", backend_->failure);
}

void Group::barrier() const { run(*backend_, {}, nullptr, nullptr, stream_); }

void Group::all_sum(const void* in, void* out, size_t bytes, Dtype dtype) const {
  run(*backend_, {Kind::all_sum, dtype, 0, 0, bytes}, in, out, stream_);
}

void Group::all_max(const void* in, void* out, size_t bytes, Dtype dtype) const {
  run(*backend_, {Kind::all_max, dtype, 0, 0, bytes}, in, out, stream_);
}

void Group::all_min(const void* in, void* out, size_t bytes, Dtype dtype) const {
  run(*backend_, {Kind::all_min, dtype, 0, 0, bytes}, in, out, stream_);
}

void Group::sum_scatter(const void* in, void* out, size_t bytes, Dtype dtype) const {
  run(*backend_, {Kind::sum_scatter, dtype, 0, 0, bytes}, in, out, stream_);
}

void Group::all_gather(const void* in, void* out, size_t bytes, Dtype dtype) const {
  run(*backend_, {Kind::all_gather, dtype, 0, 0, bytes}, in, out, stream_);
}

void Group::broadcast(void* data, size_t bytes, int root, Dtype dtype) const {
  run(*backend_, {Kind::broadcast, dtype, 0, root, bytes}, data, data, stream_);
}

void Group::send(const void* data, size_t bytes, int to, Dtype dtype) const {
  run(*backend_, {Kind::send, dtype, 0, to, bytes}, data, nullptr, stream_);
}

void Group::recv(void* data, size_t bytes, int from, Dtype dtype) const {
  run(*backend_, {Kind::recv, dtype, 0, from, bytes}, nullptr, data, stream_);
}

Group Group::split(int color, int key) const {
  struct Choice {
    int32_t color, key;
  };
  const Choice own{color, key < 0 ? rank() : key};
  std::vector<Choice> choices(size());
  std::shared_ptr<Backend> part;
  run_locked(*backend_, Kind::split, [&] {
    backend_->run({Kind::split, uint8, 0, 0, sizeof own},
                  {reinterpret_cast<const Byte*>(&own), reinterpret_cast<Byte*>(choices.data())});
    std::vector<int> ranks;
    for (int other = 0; other < size(); ++other) {
      if (choices[other].color == color) ranks.push_back(other);
    }
    std::stable_sort(ranks.begin(), ranks.end(),
                     [&](int a, int b) { return choices[a].key < choices[b].key; });
    part = backend_->subgroup(ranks);
  });
  return Group(std::move(part));
}

}  // namespace brazen::comm
