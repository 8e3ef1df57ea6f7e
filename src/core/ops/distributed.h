#pragma once

#include "core/graph/op.h"

namespace brazen::comm {
class Group;
}

namespace brazen::op {

/// An exchange with other ranks. Its one input is what this rank gives; `recv` has none.
///
/// Peers wait for it, so unlike other ops it runs even if its output is empty, in order of creation
/// among its kind, and again on each call of a compiled function.
inline constinit Op kCollective{"Collective"};

enum class Exchange : int64_t { all_sum, all_max, all_min, all_gather, sum_scatter, send, recv };

struct CollectiveParams {
  Exchange exchange;
  int64_t peer;
};
Params collective_params(const CollectiveParams& head, const comm::Group& group);
const comm::Group& group_of(const Params& params);

/// The kernel, for any device whose memory the group takes. Once the operands are in place,
/// `to_call` may tie the group to the device's queue.
void run_collective(Task& task, comm::Group (*to_call)(const comm::Group&));

}  // namespace brazen::op
