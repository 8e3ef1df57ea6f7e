#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "brazen/array.h"

namespace brazen {

/// Multiplies the operands, whose axes `subscripts` labels with letters, and sums over the labels
/// that the output lacks: "ij,jk->ik". Without "->", the output has the labels that appear once, in
/// ASCII order. "..." stands for unlabelled axes, and axes of length 1 broadcast.
array einsum(std::string_view subscripts, const Arrays& operands);

/// The order in which `einsum` contracts, and a report of its cost. Each step takes the operands at
/// those places out of the list, and appends their product.
std::pair<std::vector<Axes>, std::string> einsum_path(std::string_view subscripts,
                                                      const Arrays& operands);

}  // namespace brazen
