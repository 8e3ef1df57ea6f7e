#include "core/ops/distributed.h"

#include <array>

#include "brazen/comm.h"
#include "core/runtime/backend.h"
#include "core/runtime/engine.h"

namespace brazen::op {
namespace {

struct Ranks : Payload {
  explicit Ranks(comm::Group members) : group(std::move(members)) {}

  comm::Group group;
};

Tensor row_major_input(const Task& task) {
  const Tensor& in = task.input(0);
  if (in.size() == 0 || in.is_row_major()) return in;
  Buffer buffer = task.backend().allocate(in.nbytes());
  const Tensor packed{in.dtype, in.shape, row_major_strides(in.shape), buffer.data(), buffer};
  task.backend().copy(in, packed);
  return packed;
}

const RegisterKernel kKernel(kCollective, DeviceType::cpu, [](Task& task) {
  run_collective(task, [](const comm::Group& group) { return group; });
});

}  // namespace

Params collective_params(const CollectiveParams& head, const comm::Group& group) {
  Params params = Params::of(head);
  params.payload = std::make_shared<Ranks>(group);
  return params;
}

const comm::Group& group_of(const Params& params) { return params.payload_as<Ranks>().group; }

// No input is donated: a peer can fail half way, and the input must survive that.
void run_collective(Task& task, comm::Group (*to_call)(const comm::Group&)) {
  const comm::Group& group = group_of(task.params());
  const auto [exchange, peer] = task.params<CollectiveParams>();
  const comm::WhileWaiting interruptible(poll_from_kernel);
  if (exchange == Exchange::recv) {
    const Tensor& out = task.allocate();
    return to_call(group).recv(out.data, out.nbytes(), static_cast<int>(peer), out.dtype);
  }
  const Tensor in = row_major_input(task);
  if (exchange == Exchange::send) {
    task.alias(task.input(0));
    return to_call(group).send(in.data, in.nbytes(), static_cast<int>(peer), in.dtype);
  }
  constexpr std::array kCalls = {&comm::Group::all_sum, &comm::Group::all_max,
                                 &comm::Group::all_min, &comm::Group::all_gather,
                                 &comm::Group::sum_scatter};
  const auto call = kCalls.at(static_cast<size_t>(exchange));
  const Tensor& out = task.allocate();
  (to_call(group).*call)(in.data, out.data, in.nbytes(), in.dtype);
}

}  // namespace brazen::op
