#include "cuda/device/device.h"

#include "core/runtime/timeline.h"
#include "core/system/fork.h"
#include "cuda/device/activity.h"
#include "cuda/launch/launch.h"
#include "cuda/launch/replay.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

// Never destroyed, since threads and arrays may outlive main, and the driver may be gone by then.
GpuDevice* const kDevice = [] {
  auto* made = new GpuDevice;
  register_backend(DeviceType::gpu, made);
  return made;
}();

const RegisterForkHandlers kFork(ForkRank::gpu, {.child = [] { kDevice->disown(); }});

}  // namespace

void GpuDevice::start() {
  state_ = State::starting;
  try {
    properties_ = start_gpu();
    BRAZEN_DRIVER(cuStreamCreate, &downloads_, CU_STREAM_NON_BLOCKING);
    cubins_ = CubinCache();  // A program may name the folder after it has loaded the library.
    if (timeline::is_on()) trace_activity();
    state_ = State::started;
  } catch (const std::runtime_error& error) {
    obstacle_ = error.what();
    state_ = State::failed;
  }
}

void GpuDevice::disown() {
  if (state_ == State::starting || state_ == State::started) state_ = State::forked;
}

std::string_view GpuDevice::obstacle() {
  if (is_started()) return {};
  if (state_ == State::forked) {
    return "this process was forked after its parent had started the GPU; use the spawn method";
  }
  std::call_once(start_once_, &GpuDevice::start, this);
  return obstacle_;
}

const Gpu& GpuDevice::properties() {
  if (const std::string_view reason = obstacle(); !reason.empty()) {
    fail<std::runtime_error>("cuda", "Cannot use the GPU: ", reason, ".");
  }
  return properties_;
}

void GpuDevice::activate() {
  const CUcontext own = properties().context;
  CUcontext current = nullptr;
  BRAZEN_DRIVER(cuCtxGetCurrent, &current);
  if (current != own) BRAZEN_DRIVER(cuCtxSetCurrent, own);
}

CUstream GpuDevice::queue() {
  activate();
  never_replay();
  launches_.flush();
  return properties_.queue;
}

void GpuDevice::finish_queue() { BRAZEN_DRIVER(cuStreamSynchronize, queue()); }

Buffer GpuDevice::allocate(int64_t bytes) {
  Buffer buffer = allocator_.allocate(bytes, keeps_buffers != nullptr && *keeps_buffers);
  if (recording != nullptr) recording->allocations.push_back({buffer.data(), bytes});
  return buffer;
}

std::unique_ptr<Replay> GpuDevice::make_replay(size_t steps) { return cuda::make_replay(steps); }

void GpuDevice::copy(const Tensor& source, const Tensor& destination) {
  cuda::copy(source, destination);
}

std::map<std::string, std::variant<std::string, int64_t>> GpuDevice::info() const {
  cuda::activate();
  return {{"architecture", cat("sm_", properties_.architecture)},
          {"device_name", properties_.name},
          {"compute_capability_major", int64_t{properties_.architecture / 10}},
          {"compute_capability_minor", int64_t{properties_.architecture % 10}},
          {"multiprocessors", int64_t{properties_.processors}},
          {"driver_version", int64_t{properties_.driver_version}},
          {"free_memory", free_memory()},
          {"memory_size", properties_.memory_bytes},
          {"total_memory", properties_.memory_bytes}};
}

/// The number moves on first. So a launch that read it afterwards is before that batch's end.
void GpuDevice::record_end_of_batch() {
  const uint64_t batch = open_batch_++;
  CUevent& end = batch_ends_[batch % batch_ends_.size()];
  if (end == nullptr) BRAZEN_DRIVER(cuEventCreate, &end, CU_EVENT_DISABLE_TIMING);
  BRAZEN_DRIVER(cuEventRecord, end, queue());
  recorded_batch_ = batch;
}

void GpuDevice::close_batch() {
  activate();
  const std::lock_guard guard(batches_lock_);
  record_end_of_batch();
}

bool GpuDevice::has_finished(uint64_t batch) {
  if (batch <= finished_batch_.load(std::memory_order_acquire)) return true;
  activate();
  const std::lock_guard guard(batches_lock_);
  if (batch > recorded_batch_) record_end_of_batch();
  // An event that was used again stands for a later batch, which is only a longer wait.
  const CUresult result =
      BRAZEN_SYMBOL(driver(), cuEventQuery)(batch_ends_[batch % batch_ends_.size()]);
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "A kernel");
  collectives_.check(batch);
  faults_.throw_raised(batch);
  finished_batch_ = std::max(finished_batch_.load(), batch);
  return true;
}

bool GpuDevice::is_settled(const Buffer& memory) const {
  return memory.written_by(open_batch_.load()) <= finished_batch_.load(std::memory_order_acquire);
}

void GpuDevice::upload(const std::byte* source, std::byte* destination, int64_t bytes) {
  if (bytes == 0) return;
  CUstream stream = queue();
  const timeline::Span span("upload", [&] { return cat(bytes, " bytes, host to GPU"); });
  BRAZEN_DRIVER(cuMemcpyHtoDAsync, address_of(destination), source, bytes, stream);
}

void GpuDevice::download(const std::byte* source, std::byte* destination, int64_t bytes) {
  if (bytes == 0) return;
  activate();
  const timeline::Span span("download", [&] { return cat(bytes, " bytes, GPU to host"); });
  BRAZEN_DRIVER(cuMemcpyDtoHAsync, destination, address_of(source), bytes, downloads_);
  BRAZEN_DRIVER(cuStreamSynchronize, downloads_);
}

GpuDevice& device() { return *kDevice; }

const Gpu& gpu() { return kDevice->properties(); }
std::string_view obstacle() { return kDevice->obstacle(); }
bool is_started() { return kDevice->is_started(); }
void activate() { kDevice->activate(); }
CUstream queue() { return kDevice->queue(); }
void finish_queue() { kDevice->finish_queue(); }

bool is_settled(const Tensor& tensor) {
  const bool answer = kDevice->is_settled(tensor.buffer);
  if (recording != nullptr) recording->questions.push_back({tensor.buffer.data(), answer});
  return answer;
}

}  // namespace brazen::cuda
