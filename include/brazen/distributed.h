#pragma once

// Collectives on arrays. Like all ops they are lazy: every rank must evaluate its result. One
// evaluation runs its collectives in the order in which they were built. See docs/distributed.md.

#include <optional>
#include <string_view>

#include "brazen/array.h"
#include "brazen/comm.h"

namespace brazen::distributed {

using comm::Group;
/// Empty for the group of all ranks.
using OptionalGroup = std::optional<Group>;

/// The group of all ranks, which the first call joins. A process that was started alone gets a
/// group of one, or if `strict` an error.
Group init(bool strict = false, std::string_view backend = "any");

/// `Group::split`, after the collectives that `async_eval` has started.
Group split(const Group& group, int color, int key = -1);

/// The gradient of a result that all ranks share is taken to be the same on each, and counts once.
array all_sum(const array& x, const OptionalGroup& group = {});
array all_max(const array& x, const OptionalGroup& group = {});
array all_min(const array& x, const OptionalGroup& group = {});
/// Every rank's `x`, joined along the first axis.
array all_gather(const array& x, const OptionalGroup& group = {});
/// This rank's share, along the first axis, of the sum.
array sum_scatter(const array& x, const OptionalGroup& group = {});

/// Gives `x`, and sends it when that result is evaluated.
array send(const array& x, int destination, const OptionalGroup& group = {});
array recv(const Shape& shape, Dtype dtype, int source, const OptionalGroup& group = {});
/// Takes only the shape and dtype of `x`.
array recv_like(const array& x, int source, const OptionalGroup& group = {});

}  // namespace brazen::distributed
