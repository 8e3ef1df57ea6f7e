#pragma once

// Kernels and rules trust a node to be as its builder makes it. A function file has no builder, so
// each of its instructions is held to what the op's header in core/ops/ promises.

#include <span>

#include "core/graph/op.h"

namespace brazen {

/// Whether a file can hold this op. One that needs a payload has no contract.
bool has_contract(const Op& op);

/// Whether the op, which has a contract, gives these results from these parameters and inputs. Of
/// the inputs it reads only the shapes and dtypes.
bool keeps_contract(const Op& op, const Params& params, std::span<const array> inputs,
                    std::span<const Spec> results);

}  // namespace brazen
