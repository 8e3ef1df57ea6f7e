#include "brazen/distributed.h"

#include <atomic>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/eval.h"
#include "brazen/shape.h"
#include "core/ops/distributed.h"
#include "core/runtime/engine.h"
#include "ops/rules.h"

namespace brazen::distributed {
namespace {

using op::CollectiveParams;
using op::Exchange;

// The first group that `init` joined. Never destroyed, since other threads may outlive statics.
constinit std::atomic<const Group*> world{nullptr};

/// The group of a process that has no back end.
bool is_alone(const Group& group) { return group.backend().empty(); }

Group wait_for_peers(const std::function<Group()>& join) {
  Group group;
  wait_outside_host([&](const Poll& poll) {
    const comm::WhileWaiting interruptible(poll);
    group = join();
  });
  return group;
}

Specs collective_infer(const Inference& in) {
  const int ranks = op::group_of(in.params).size();
  const Exchange exchange = in.params.as<CollectiveParams>().exchange;
  if (exchange == Exchange::recv) return {in.requested};
  if (ranks == 1) return like_first_input(in);
  Shape shape = in.shape(0);
  if (exchange == Exchange::all_gather) {
    if (shape.empty()) shape = {1};
    shape[0] = checked_size("all_gather", {shape[0], ranks});
  } else if (exchange == Exchange::sum_scatter) {
    if (shape.empty() || shape[0] % ranks != 0) {
      fail("sum_scatter", "Cannot divide the first axis of shape ", shape, " among ", ranks,
           " ranks.");
    }
    shape[0] /= ranks;
  }
  return {shape, in.dtype(0)};
}

array apply(Params params, const array& x) {
  return apply_op("distributed", op::kCollective, {x}, std::move(params));
}

array collective(Exchange exchange, const array& x, const OptionalGroup& given) {
  const Group group = given ? *given : init();
  return is_alone(group) ? x : apply(op::collective_params({exchange, 0}, group), x);
}

Params with_peer(std::string_view name, Exchange exchange, int peer, const OptionalGroup& given) {
  const Group group = given ? *given : init();
  if (peer < 0 || peer >= group.size() || peer == group.rank()) {
    fail(name, "Rank ", group.rank(), " cannot exchange data with rank ", peer, " in a group of ",
         group.size(), ".");
  }
  return op::collective_params({exchange, peer}, group);
}

Exchange exchange_of(const Call& call) { return call.params.as<CollectiveParams>().exchange; }

bool is_extreme(Exchange exchange) {
  return exchange == Exchange::all_max || exchange == Exchange::all_min;
}

/// The derivative of an extreme with respect to this rank's input. Ranks that tie share it.
array share_of_extreme(const Call& call) {
  const array holds = astype(equal(call.inputs[0], call.output()), int32);
  const array holders = all_sum(holds, op::group_of(call.params));
  return divide(holds, maximum(holders, scalar_like(1, holders)));
}

Derivatives collective_vjp(const Call& call, std::span<const array> cotangents,
                           const InputMask& /*wanted*/) {
  const Group& group = op::group_of(call.params);
  const Exchange exchange = exchange_of(call);
  const array& cotangent = cotangents[0];
  if (exchange == Exchange::send) {
    fail("grad", "No gradient comes back through send. Use stop_gradient on what is sent, and ",
         "exchange cotangents with send, recv and vjp.");
  }
  if (exchange == Exchange::all_sum || group.size() == 1) return {cotangent};
  if (exchange == Exchange::sum_scatter) return {all_gather(cotangent, group)};
  if (is_extreme(exchange)) return {multiply(cotangent, share_of_extreme(call))};
  const int64_t rows = cotangent.shape(0) / group.size();
  const array own = slice_axis(cotangent, 0, group.rank() * rows, (group.rank() + 1) * rows);
  return {reshape(own, call.inputs[0].shape())};
}

Derivatives collective_jvp(const Call& call, const Derivatives& tangents) {
  const Exchange exchange = exchange_of(call);
  if (exchange == Exchange::send) fail("jvp", "No tangent goes through send.");
  if (!is_extreme(exchange)) return {apply(call.params, *tangents[0])};
  return {all_sum(multiply(*tangents[0], share_of_extreme(call)), op::group_of(call.params))};
}

Arrays collective_vmap(const Call& call, const Batch& batch) {
  const array& x = batch.inputs[0];
  if (call.output().shape() == call.inputs[0].shape()) return {apply(call.params, x)};
  // The axis that the ranks join or divide must stay first.
  const array rows = x.ndim() == 1 ? expand_dims(x, 0) : swapaxes(x, 0, 1);
  return {swapaxes(apply(call.params, rows), 0, 1)};
}

const RegisterRules kRules(op::kCollective, {.infer = collective_infer,
                                             .arity = {0, 1},
                                             .vjp = collective_vjp,
                                             .jvp = collective_jvp,
                                             .vmap = collective_vmap,
                                             .has_payload = true});

}  // namespace

Group init(bool strict, std::string_view backend) {
  if (const Group* joined = world; joined != nullptr && backend == "any") return *joined;
  if (!comm::config_from_environment(backend)) {
    // Each rank would otherwise go on as if it were the only one.
    if (const auto launched = comm::config_from_environment()) {
      fail<std::runtime_error>("distributed.init", "This process was launched for ",
                               launched->backend, ", not for ", backend, ".");
    }
    return comm::init(backend, strict);
  }
  Group group = wait_for_peers([&] { return comm::init(backend, strict); });
  if (world == nullptr) world = new Group(group);
  return group;
}

Group split(const Group& group, int color, int key) {
  if (is_alone(group)) fail<std::runtime_error>("Group.split", "Cannot split a group of one.");
  synchronize();
  return wait_for_peers([&] { return group.split(color, key); });
}

array all_sum(const array& x, const OptionalGroup& group) {
  return collective(Exchange::all_sum, x, group);
}

array all_max(const array& x, const OptionalGroup& group) {
  return collective(Exchange::all_max, x, group);
}

array all_min(const array& x, const OptionalGroup& group) {
  return collective(Exchange::all_min, x, group);
}

array all_gather(const array& x, const OptionalGroup& group) {
  return collective(Exchange::all_gather, x, group);
}

array sum_scatter(const array& x, const OptionalGroup& group) {
  return collective(Exchange::sum_scatter, x, group);
}

array send(const array& x, int destination, const OptionalGroup& group) {
  return apply(with_peer("send", Exchange::send, destination, group), x);
}

array recv(const Shape& shape, Dtype dtype, int source, const OptionalGroup& group) {
  return apply_op("recv", op::kCollective, {}, with_peer("recv", Exchange::recv, source, group),
                  {shape, dtype});
}

array recv_like(const array& x, int source, const OptionalGroup& group) {
  return recv(x.shape(), x.dtype(), source, group);
}

}  // namespace brazen::distributed
