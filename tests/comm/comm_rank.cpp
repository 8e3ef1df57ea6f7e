// A rank that does as its script says. `comm_rank FOLDER` reads steps from FOLDER/RANK.script and
// their data from RANK.in, and writes results to RANK.out and a line for each step to RANK.log.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>

#include "brazen/comm.h"
#include "comm/bootstrap/handshake.h"
#include "comm/error.h"
#include "comm/nccl/api.h"
#include "comm/wait.h"

namespace {

using namespace brazen::comm;
using brazen::Dtype;

/// The memory that a step's buffers lie in.
class Memory {
 public:
  void use_gpu(int device) {
    cuda_ = std::make_unique<nccl::Driver>();
    nccl::Handle context = nullptr;
    check(cuda_->retain_context(&context, device));
    check(cuda_->push_context(context));
    int (*create_stream)(void**, unsigned) = cuda_->library["cuStreamCreate"];
    check(create_stream(&stream, 1));
  }

  /// Runs `work` on `bytes`, or on their copy on the GPU.
  void with(std::string& bytes, const std::function<void(char*)>& work) const {
    if (!cuda_ || bytes.empty()) {
      work(bytes.data());
      return;
    }
    int (*synchronize)(void*) = cuda_->library["cuStreamSynchronize"];
    void* device = nullptr;
    check(cuda_->allocate(&device, bytes.size()));
    check(cuda_->copy(device, bytes.data(), bytes.size(), stream));
    work(static_cast<char*>(device));
    check(cuda_->copy(bytes.data(), device, bytes.size(), stream));
    check(synchronize(stream));
    check(cuda_->free(device));
  }

  void* stream = nullptr;

 private:
  static void check(int code) {
    if (code != 0) throw std::logic_error(cat("CUDA error ", code));
  }
  std::unique_ptr<nccl::Driver> cuda_;
};

/// Large buffers are made and checked here, since files would take longer than the calls.
void check_large(const Group& group, size_t bytes) {
  const size_t size = group.size(), share = bytes / sizeof(uint32_t) / size, count = share * size;
  // Small pages would take longer to fault in than all the rest.
  constexpr size_t kHugePage = 2 << 20;
  const size_t room = (bytes / kHugePage + 1) * kHugePage;
  const std::unique_ptr<void, void (*)(void*)> memory(std::aligned_alloc(kHugePage, room), free);
  madvise(memory.get(), room, MADV_HUGEPAGE);
  auto* data = static_cast<uint32_t*>(memory.get());
  const auto expect = [&](const char* op, uint32_t times, uint32_t plus) {
    uint32_t wrong = 0;
    for (size_t i = 0; i < count; ++i) wrong |= data[i] ^ static_cast<uint32_t>(i * times + plus);
    if (wrong != 0) throw std::logic_error(cat(op, " gave a wrong result"));
  };
  for (size_t i = 0; i < count; ++i) data[i] = i + group.rank();
  group.all_sum(data, data, count * 4, brazen::uint32);
  const uint32_t ranks = size * (size - 1) / 2;
  expect("all_sum", size, ranks);
  uint32_t* own = data + group.rank() * share;
  group.sum_scatter(data, own, count * 4, brazen::uint32);
  group.all_gather(own, data, share * 4);
  expect("sum_scatter or all_gather", size * size, ranks * size);
  const size_t part = std::min<size_t>(count * 4, 40 << 20);
  if (group.rank() == 0) group.send(data, part, 1);
  if (group.rank() != 0) std::memset(data, 0, part);
  if (group.rank() == 1) group.recv(data, part, 0);
  group.broadcast(data, part, 1);
  expect("send or broadcast", size * size, ranks * size);
}

class Rank {
 public:
  Rank(const std::string& path, Group group)
      : script_(path + ".script"), in_(path + ".in"), out_(path + ".out"), log_(path + ".log") {
    groups_.push_back(std::move(group));
  }

  void run() {
    for (std::string name; script_ >> name;) {
      const double start = now();
      std::string outcome;
      try {
        outcome = "ok " + step(name);
      } catch (const std::invalid_argument& error) {
        outcome = cat("invalid ", error.what());
      } catch (const std::exception& error) {
        outcome = cat("failed ", error.what());
      }
      out_.flush();
      log_ << now() - start << ' ' << outcome << '\n' << std::flush;
    }
  }

 private:
  int64_t number() {
    int64_t value = 0;
    script_ >> value;
    return value;
  }

  std::string step(const std::string& name) {
    if (name == "fork") return fork_and_exit();
    const Group group = groups_.back();
    if (name == "describe") return cat(group.backend(), " ", group.rank(), " ", group.size());
    if (name == "siphash") return siphash(number());
    const std::map<std::string, std::function<void()>> steps = {
        {"barrier", [&] { group.barrier(); }},
        {"large", [&] { check_large(group, number()); }},
        {"split", [&] { split(group); }},
        {"leave", [&] { leave(); }},
        {"repeat", [&] { repeat(group, number()); }},
        {"sleep", [&] { usleep(number() * 1000); }},
        {"hold", [] { std::getchar(); }},  // Until the test closes its input.
        {"signal", [&] { std::raise(static_cast<int>(number())); }},
        {"interrupt", [&] { interrupt(group); }},
        {"orphan", leave_orphan},
        {"gpu", [&] { memory_.use_gpu(group.cuda_device()); }},
    };
    const auto found = steps.find(name);
    found != steps.end() ? found->second() : call(name, group);
    return "";
  }

  std::string fork_and_exit() {
    if (fork() == 0) {
      try {
        groups_.back().barrier();
      } catch (const std::runtime_error& error) {
        std::fputs(error.what(), stderr);
      }
      groups_.clear();
      std::exit(0);
    }
    int status = 0;
    wait(&status);
    return cat(status);
  }

  /// The child lives until the test closes its input.
  static void leave_orphan() {
    if (fork() == 0) _exit(std::getchar());
    std::raise(SIGKILL);
  }

  static std::string siphash(size_t bytes) {
    std::string message(bytes, 0);
    for (size_t i = 0; i < bytes; ++i) message[i] = static_cast<char>(i);
    return cat(keyed_hash({0x0706050403020100, 0x0f0e0d0c0b0a0908}, message.data(), bytes));
  }

  void leave() {
    if (groups_.size() == 1) throw std::invalid_argument("There is no subgroup to leave.");
    groups_.pop_back();
  }

  void split(const Group& group) {
    const auto color = static_cast<int>(number());
    groups_.push_back(group.split(color, static_cast<int>(number())));
  }

  /// Until a call fails.
  static void repeat(const Group& group, size_t bytes) {
    std::vector<char> data(bytes);
    while (true) group.all_sum(data.data(), data.data(), bytes, brazen::int8);
  }

  static void interrupt(const Group& group) {
    const WhileWaiting guard([] { throw std::range_error("Ctrl-C"); });
    group.barrier();
  }

  /// The input and the output are placed in one block, all of which is written back.
  void call(const std::string& name, const Group& plain) {
    const auto dtype = static_cast<Dtype>(number());
    const auto peer = static_cast<int>(number());
    const size_t bytes = number(), in_at = number(), out_at = number();
    std::string block(number(), 0);
    in_.read(block.data(), static_cast<std::streamsize>(block.size()));
    const Group group = memory_.stream ? plain.on_stream(memory_.stream) : plain;
    memory_.with(block, [&](char* base) {
      char *in = base + in_at, *out = base + out_at;
      if (name == "all_sum") group.all_sum(in, out, bytes, dtype);
      if (name == "all_max") group.all_max(in, out, bytes, dtype);
      if (name == "all_min") group.all_min(in, out, bytes, dtype);
      if (name == "sum_scatter") group.sum_scatter(in, out, bytes, dtype);
      if (name == "all_gather") group.all_gather(in, out, bytes, dtype);
      if (name == "broadcast") group.broadcast(out, bytes, peer, dtype);
      if (name == "send") group.send(in, bytes, peer, dtype);
      if (name == "recv") group.recv(out, bytes, peer, dtype);
    });
    out_ << block;
  }

  std::ifstream script_, in_;
  std::ofstream out_, log_;
  std::vector<Group> groups_;
  Memory memory_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc > 2) add_library_directory(argv[2]);
    const std::optional<Config> config = config_from_environment();
    Group group = config ? init(*config) : init("any", true);
    const std::string path = cat(argv[1], "/", group.rank());
    Rank(path, std::move(group)).run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
